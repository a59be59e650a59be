"""The tables and the picture of the model's work."""

import re
from collections import defaultdict
from typing import NamedTuple

from stepprof.analysis.figures.modules import name_module
from stepprof.analysis.sections.plot import Axis, Level, Point, ScatterPlot, Unit
from stepprof.analysis.sections.table import Cell, Column, Role, Row, Side, Table
from stepprof.analysis.units import duration
from stepprof.features.work.module_work import ModelWork, ModuleWork, main_type, sum_flops
from stepprof.features.work.peaks import find_card
from stepprof.features.work.rates import Rates, peak_for, write_flops
from stepprof.features.work.step_work import CountedOp
from stepprof.recording.model import Timeline

MAX_POINTS = 60
_INDEX = re.compile(r"(?<![^.])\d+(?![^.])")


class Layer(NamedTuple):
    """Modules of one class and one name but for its numbers, without the modules inside them."""

    name: str
    seconds: float
    ops: list[CountedOp]

    @property
    def rate(self) -> float:
        return sum_flops(self.ops) / self.seconds


def fold_layers(model: ModelWork) -> list[Layer]:
    """The slowest first."""
    rows, groups = [each.row for each in model], defaultdict[object, list[ModuleWork]](list)
    for each in model:
        if each.own_ops and each.own_s:
            name = _INDEX.sub("*", each.row.name)
            groups[each.row.model, name, each.row.type, main_type(each.own_ops)].append(each)
    layers = []
    for first, *others in groups.values():
        row = first.row._replace(name=_INDEX.sub("*", first.row.name)) if others else first.row
        seconds = sum(each.own_s for each in (first, *others))
        ops = [op for each in (first, *others) for op in each.own_ops]
        layers.append(Layer(name_module(row, rows), seconds, ops))
    return sorted(layers, key=lambda each: -each.seconds)


def layers_table(layers: list[Layer], timeline: Timeline, side: Side | None) -> Table:
    numbers = (Column(name, Role.NUMBER) for name in ("time", "rate", "of peak"))
    rows = []
    for layer in layers:
        peak = peak_for(layer.ops, timeline)
        cells = [
            Cell(layer.name),
            Cell(main_type(layer.ops)),
            Cell(duration(layer.seconds), layer.seconds),
            Cell(f"{write_flops(layer.rate)}/s", layer.rate),
            Cell(f"{layer.rate / peak:.0%}", layer.rate / peak) if peak else Cell(""),
        ]
        rows.append(Row(cells))
    hint = "Forward and backward in a normal step. A row leaves out the modules inside its own."
    columns = [Column("module"), Column("type"), *numbers]
    return Table("FLOP/s by module", columns, rows, is_minor=True, side=side, hint=hint)


def layers_plot(layers: list[Layer], timeline: Timeline) -> ScatterPlot:
    layers, card = layers[:MAX_POINTS], find_card(timeline.device)
    points = [Point(each.name, each.seconds, each.rate, main_type(each.ops)) for each in layers]
    limits = []
    if timeline.settings.get("peak_tflops"):
        limits = [Level("the given peak", peak_for([], timeline) or 0)]
    elif card is not None:
        best = "bfloat16" if card.bfloat16 else "float16"
        peaks = {card.peak(dtype): dtype for dtype in (best, *(each.group for each in points))}
        limits = [Level(f"{card.name}, {dtype}", peak) for peak, dtype in peaks.items() if peak]
    return ScatterPlot(
        title="Each module's time against its FLOP/s",
        x=Axis("time in a normal step", Unit.SECONDS),
        y=Axis("FLOP/s", Unit.FLOPS_PER_S, is_logarithmic=True),
        points=points,
        limits=limits,
        hint="The most is to be gained from modules that are far to the right, and low.",
        anchor="work",
    )


def ranks_table(ranks: dict[int, Rates]) -> Table:
    numbers = (Column(name, Role.NUMBER) for name in ("rate", "MFU", "tokens a second"))
    rows = [
        Row(
            [
                Cell(f"rank {rank}"),
                Cell(f"{write_flops(each.flops_per_s or 0)}/s", each.flops_per_s),
                Cell(f"{each.mfu:.0%}" if each.mfu else "", each.mfu),
                Cell(f"{each.tokens_per_s:,.0f}" if each.tokens_per_s else "", each.tokens_per_s),
            ]
        )
        for rank, each in ranks.items()
    ]
    return Table("FLOP/s by rank", [Column("rank"), *numbers], rows, is_minor=True)
