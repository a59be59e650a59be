"""Which modules fold into one row, and what such a row is called."""

from operator import attrgetter

from stepprof.analysis.figures.module_tree import grow_module_tree
from stepprof.analysis.figures.modules import ModuleRow
from stepprof.analysis.sections.module_table import costliest_modules_table


def model(*modules):
    """Each is a name, a class and a time. The model's own row is added."""
    rows = [ModuleRow(name, kind, 1, s, None, None, None, "Net") for name, kind, s in modules]
    outer_s = sum(each.forward_s for each in rows if "." not in each.name.removeprefix("blocks."))
    return [ModuleRow("", "Net", 1, outer_s, None, None, None, "Net"), *rows]


def outline(modules):
    def walk(branches):
        return {each.total.name: walk(each.parts) for each in branches}

    return walk(grow_module_tree(modules, attrgetter("seconds")))[""]


def names_in_text(modules):
    return [row.cells[0].text for row in costliest_modules_table(modules, 6, None).rows]


def test_a_block_that_takes_far_longer_than_its_siblings_stands_apart():
    modules = model(*((f"blocks.{n}", "Block", 20 if n == 5 else 1 + n / 50) for n in range(12)))
    assert list(outline(modules)) == ["blocks.5", "blocks.{0-4,6-11}"]
    assert names_in_text(modules) == ["blocks.5", "blocks.{0-4,6-11}"]


def test_a_slow_part_stands_apart_inside_blocks_that_are_alike():
    blocks = [(f"blocks.{n}", "Block", 12) for n in range(4)]
    norms = [(f"blocks.{n}.norm", "Norm", 5 if n == 2 else 0.5) for n in range(4)]
    parts = {"blocks.2.norm": {}, "blocks.{0,1,3}.norm": {}}
    assert outline(model(*blocks, *norms)) == {"blocks.*": parts}


def test_groups_of_different_classes_keep_their_own_parts():
    stages = [(f"{n}", "Sequential", 4) for n in (0, 1)]
    convolutions = [(f"{n}.0", "Conv2d", 4) for n in (0, 1)]
    modules = model(*stages, *convolutions, ("2", "Linear", 1), ("3", "Linear", 1))
    assert outline(modules) == {"{0,1}": {"{0,1}.0": {}}, "{2,3}": {}}
    assert names_in_text(modules) == ["Net.{0,1}.0", "Net.{2,3}"]


def test_a_name_stands_for_exactly_its_members():
    blocks = [(f"blocks.{n}", "Block", 10) for n in (0, 1)]
    times = {"0.0": 8, "0.1": 1, "1.0": 8, "1.1": 8}
    layers = [(f"blocks.{name}", "Linear", seconds) for name, seconds in times.items()]
    parts = outline(model(*blocks, *layers))["blocks.*"]
    assert list(parts) == ["blocks.1.*", "blocks.0.0", "blocks.0.1"]


def test_every_other_layer_has_a_short_name():
    layers = [(str(n), "ReLU" if n % 2 else "Linear", 1 if n % 2 else 9) for n in range(40)]
    assert list(outline(model(*layers))) == ["{0,2,…,38}", "{1,3,…,39}"]


def test_what_a_module_spends_outside_its_parts_keeps_a_row():
    modules = model(("blocks.0", "Block", 10), ("blocks.0.mlp", "Linear", 8))
    rows = costliest_modules_table(modules, 6, None).rows
    assert [[cell.text for cell in row.cells[:3]] for row in rows] == [
        ["blocks.0.mlp", "Linear", "8.0 s"],
        ["blocks.0", "outside its parts", "2.0 s"],
    ]
