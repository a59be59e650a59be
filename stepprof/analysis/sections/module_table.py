"""A normal step's time by module: the whole tree, or its costliest branches."""

from collections.abc import Iterable
from operator import attrgetter
from typing import Any

from stepprof.analysis.figures.module_tree import Branch, Seconds, grow_module_tree
from stepprof.analysis.figures.modules import ModuleRow, name_module
from stepprof.analysis.sections.table import Cell, Column, Form, Role, Row, Side, Table
from stepprof.analysis.units import duration

MIN_SHARE = 0.01
MIN_PARTS_SHARE = 0.7  # Parts that leave out more of a module's time would hide where it goes.
NOTABLE_OWN_SHARE = 0.1  # Of the model's time, spent in a module's own code and its hooks.
OPEN_SHARE = 0.25  # In the tree, a module with this much of the model's time starts open.
TITLE = "Modules in a normal step"
HINT = (
    "A module's time includes the modules inside it. "
    "A name with * or with braces adds up repeats that take alike times."
)
# The headings of the columns, by the fields of `ModuleRow` that they show.
HOST_TIMES = {"forward_s": "forward", "backward_s": "backward"}
DEVICE_TIMES = {"device_forward_s": "forward", "device_backward_s": "backward"}
BOTH_TIMES = {
    **{field: f"host {heading}" for field, heading in HOST_TIMES.items()},
    **{field: f"device {heading}" for field, heading in DEVICE_TIMES.items()},
}


def module_tree_table(modules: list[ModuleRow]) -> Table:
    """It has every module. A folded row holds its members' parts, and the members themselves."""
    times, roots = _choose_times(modules), grow_module_tree(modules, attrgetter("seconds"))
    open_s = OPEN_SHARE * sum(each.total.seconds for each in roots)

    def cells(module: ModuleRow) -> list[Cell]:
        kind = f"{module.type} × {module.calls}" if module.calls > 1 else module.type
        return _cells(module, module.name or module.model, kind, times)

    def grow(branch: Branch) -> Row:
        total, members, parts = branch
        listed = [Row(cells(each)) for each in members] if len(members) > 1 else []
        if parts and listed:
            heading = [Cell(f"each of the {len(members)}"), *[Cell("")] * (len(times) + 1)]
            listed = [Row(heading, listed, is_open=False)]
        is_open = bool(parts) and total.seconds >= open_s
        return Row(cells(total), [*map(grow, parts), *listed], is_open)

    rows = [grow(each) for each in roots]
    return Table(TITLE, _columns(times), rows, Form.TREE, hint=HINT, anchor="modules")


def costliest_modules_table(modules: list[ModuleRow], count: int, side: Side | None) -> Table:
    """It has `count` rows at most, and only the times of `side` if one is given."""
    title, times, field = TITLE, _choose_times(modules), "seconds"
    if side is Side.HOST:
        has_device = any(each.device_forward_s is not None or each.device_s for each in modules)
        title, times, field = f"{TITLE}, on the host" if has_device else TITLE, HOST_TIMES, "host_s"
    elif side is Side.DEVICE:
        title, times, field = f"{TITLE}, on the device", DEVICE_TIMES, "device_s"
    seconds: Seconds = attrgetter(field)
    chosen = _choose_modules(grow_module_tree(modules, seconds), count, seconds)
    rows = [Row(_cells(each, name_module(each, modules), each.type, times)) for each in chosen]
    return Table(title, _columns(times), rows, Form.TREE, side=side)


def _choose_times(modules: list[ModuleRow]) -> dict[str, str]:
    return BOTH_TIMES if any(each.device_s for each in modules) else HOST_TIMES


def _columns(times: dict[str, str]) -> list[Column]:
    return [Column("module"), Column("class"), *(Column(h, Role.NUMBER) for h in times.values())]


def _cells(module: ModuleRow, name: str, kind: str, fields: Iterable[str]) -> list[Cell]:
    times = [getattr(module, field) for field in fields]
    figures = [Cell(duration(each) if each else "", each) for each in times]
    return [Cell(name), Cell("" if kind == name else kind), *figures]


def _choose_modules(roots: list[Branch], count: int, seconds: Seconds) -> list[ModuleRow]:
    """Replace the costliest modules by their parts while those fit, so that no rows overlap."""

    def cost(branch: Branch) -> float:
        # The device's time may be known for a module's parts, and not for the whole of it.
        return max(seconds(branch.total), sum(map(cost, branch.parts)))

    waiting, chosen = list(roots), list[Branch]()
    whole_s = sum(map(cost, waiting))
    while waiting:
        largest = waiting.pop(max(range(len(waiting)), key=lambda at: cost(waiting[at])))
        parts_s = sum(map(cost, largest.parts))
        # Small modules may drop off the end of the table, to make room for a large one's parts.
        large = [b for b in (*waiting, *chosen, *largest.parts) if cost(b) > whole_s / (4 * count)]
        has_room = len(large) <= count or cost(largest) > whole_s / 2
        own_s = seconds(largest.total)
        if own_s < MIN_PARTS_SHARE * parts_s or (has_room and parts_s > MIN_PARTS_SHARE * own_s):
            waiting += largest.parts
            if own_s - parts_s > NOTABLE_OWN_SHARE * whole_s:
                chosen.append(Branch(_outside_parts(largest), [], []))
        else:
            chosen.append(largest)
    totals = [each.total for each in chosen if seconds(each.total) > MIN_SHARE * whole_s]
    return sorted(totals, key=seconds, reverse=True)[:count]


def _outside_parts(branch: Branch) -> ModuleRow:
    def rest(field: str) -> Any:
        whole, *parts = (getattr(each.total, field) for each in (branch, *branch.parts))
        return None if whole is None or None in parts else max(whole - sum(parts), 0.0)

    return branch.total._replace(type="outside its parts", **{f: rest(f) for f in BOTH_TIMES})
