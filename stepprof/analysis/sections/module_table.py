"""A normal step's time by module: the whole tree, or its costliest branches."""

from stepprof.analysis.figures.modules import ModuleRow, children_of, fold_repeats, name_module
from stepprof.analysis.sections.table import Cell, Column, Form, Role, Row, Table
from stepprof.analysis.units import duration

MIN_SHARE = 0.01
MIN_PARTS_SHARE = 0.7  # Parts that leave out more of a module's time would hide where it goes.
OPEN_SHARE = 0.25  # In the tree, a module with this much of the model's time starts open.
MAX_DEPTH = 12
COLUMNS = (
    Column("Module"),
    Column(""),
    Column("forward", Role.NUMBER),
    Column("backward", Role.NUMBER),
    Column("device fwd", Role.NUMBER),
    Column("device bwd", Role.NUMBER),
)
HINT = "A module's time includes the modules inside it, and * adds up repeated ones."


def module_table(modules: list[ModuleRow], count: int, as_tree: bool) -> Table:
    """The tree has every module. Otherwise there are `count` rows at most."""
    folded = fold_repeats(modules)
    if as_tree:
        rows = _grow_tree(folded)
    else:
        chosen = _choose_modules(folded, count)
        rows = [Row(_cells(each, name_module(each, folded), each.type)) for each in chosen]
    return Table("Modules", COLUMNS, rows, Form.TREE, hint=HINT, anchor="modules")


def _cells(module: ModuleRow, name: str, kind: str) -> list[Cell]:
    times = module.forward_s, module.backward_s, module.device_forward_s, module.device_backward_s
    return [Cell(name), Cell(kind), *(Cell(duration(each) if each else "", each) for each in times)]


def _grow_tree(modules: list[ModuleRow]) -> list[Row]:
    roots = children_of(modules, None)
    open_s = OPEN_SHARE * sum(each.seconds for each in roots)

    def grow(siblings: list[ModuleRow], depth: int) -> list[Row]:
        rows = []
        for each in sorted(siblings, key=lambda each: -each.seconds):
            kind = f"{each.type} × {each.calls}" if each.calls > 1 else each.type
            children = grow(children_of(modules, each), depth + 1) if depth < MAX_DEPTH else []
            cells = _cells(each, each.name or each.model, kind)
            rows.append(Row(cells, children, is_open=each.seconds >= open_s))
        return rows

    return grow(roots, 0)


def _choose_modules(modules: list[ModuleRow], count: int) -> list[ModuleRow]:
    """Replace the costliest modules by their parts while those fit, so that no rows overlap."""
    waiting, chosen = children_of(modules, None), list[ModuleRow]()
    whole_s = sum(each.seconds for each in waiting)
    while waiting:
        largest = max(waiting, key=lambda each: each.seconds)
        waiting.remove(largest)
        parts = children_of(modules, largest)
        parts_cover_it = sum(each.seconds for each in parts) > MIN_PARTS_SHARE * largest.seconds
        # Small modules may drop off the end of the table, to make room for a large one's parts.
        large = [m for m in (*waiting, *chosen, *parts) if m.seconds > whole_s / (4 * count)]
        if parts_cover_it and (len(large) <= count or largest.seconds > whole_s / 2):
            waiting += parts
        else:
            chosen.append(largest)
    chosen = [each for each in chosen if each.seconds > MIN_SHARE * whole_s]
    return sorted(chosen, key=lambda each: -each.seconds)[:count]
