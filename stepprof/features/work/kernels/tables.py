"""The kernels as tables and sentences."""

from collections.abc import Iterator

from stepprof.analysis.figures import Figures
from stepprof.analysis.sections.section import Room, Size
from stepprof.analysis.sections.table import (
    Cell,
    Column,
    Form,
    Role,
    Row,
    Side,
    Table,
    share_cell,
    site_cell,
)
from stepprof.analysis.units import counted, duration, number, place
from stepprof.features.work.kernels.kinds import Arithmetic
from stepprof.features.work.kernels.names import short_name
from stepprof.features.work.kernels.summary import Group, KernelSummary, NamedKernel
from stepprof.recording.kernels import TINY_KERNEL_S, TINY_RUN_KERNELS

KINDS_NAMED, MIN_NAMED_SHARE = 3, 0.02
MIN_TINY_SHARE = 0.1  # Of the kernels' number.
MIN_ROW_SHARE = 0.005
MAX_PLACES = 100


def describe_kinds(summary: KernelSummary) -> list[str]:
    shares = [(kind, summary.share(group)) for kind, group in summary.by_kind.items()]
    named = [f"{kind} {share:.0%}" for kind, share in shares if share >= MIN_NAMED_SHARE]
    what = "Kernel time" if summary.kernels.on_device else "Time in ops"
    said = [f"{what}: {', '.join(named[:KINDS_NAMED])}.", *_describe_products(summary)]
    if summary.kernels.hides_graphs:
        said.append("Kernels inside CUDA graphs were not traced: use nsys --cuda-graph-trace=node.")
    return said


def _describe_products(summary: KernelSummary) -> Iterator[str]:
    products, share, parts = summary.products, summary.tensor_core_share, []
    if summary.share(products) < MIN_NAMED_SHARE:
        return
    if products.flops_per_s is not None:
        parts.append(describe_rate(products.flops_per_s))
    if summary.kernels.on_device and share is None:
        parts.append("use of tensor cores unknown")
    elif share is not None:
        parts.append(f"{share:.0%} of their time on tensor cores" if share else "no tensor cores")
        if summary.multiplied_in(Arithmetic.FLOAT32).seconds > products.seconds / 2:
            parts.insert(0, "float32")
    if parts:
        yield f"Products: {', '.join(parts)}."


def describe_layout(summary: KernelSummary) -> Iterator[str]:
    layout = summary.layout_conversions
    if (share := summary.share(layout)) >= MIN_NAMED_SHARE:
        yield f"Converting between NCHW and NHWC takes {share:.0%} of kernel time{_mostly(layout)}."


def describe_tiny_runs(summary: KernelSummary) -> Iterator[str]:
    tiny = summary.tiny_runs
    if (share := tiny.calls / summary.everything.calls) >= MIN_TINY_SHARE:
        yield (
            f"{share:.0%} of the kernels come in runs of {TINY_RUN_KERNELS} or more that each take "
            f"under {duration(TINY_KERNEL_S)}{_mostly(tiny)}."
        )


def _mostly(group: Group) -> str:
    return "" if group.main_site is None else f", most at {place(group.main_site)}"


def describe_rate(flops_per_s: float) -> str:
    scale, unit = (1e12, "TFLOP/s") if flops_per_s >= 1e12 else (1e9, "GFLOP/s")
    return f"{number(flops_per_s / scale)} {unit}"


def kernel_tables(figures: Figures, summary: KernelSummary, room: Room) -> Iterator[Table]:
    layout = _Layout(figures, summary, room)
    if room.size is not Size.SCREEN:
        yield layout.kinds()
    yield layout.kernels()
    if room.size is Size.PAGE:
        yield layout.places()


class _Layout:
    def __init__(self, figures: Figures, summary: KernelSummary, room: Room) -> None:
        self._summary, self._room, on_device = summary, room, summary.kernels.on_device
        self._noun = "kernel" if on_device else "op"
        self._rate_scale, unit = (1e12, "TFLOP/s") if on_device else (1e9, "GFLOP/s")
        self._has_steps = bool(summary.step_seconds(summary.everything))
        self._is_asked_for = figures.is_live
        self._side = Side.DEVICE if on_device and figures.bound_by and not figures.is_live else None
        self._figures = [
            Column("a step" if self._has_steps else "in all", Role.NUMBER),
            Column("share", Role.SHARE),
            Column(unit, Role.NUMBER),
        ]

    def kinds(self) -> Table:
        rows = [
            Row([Cell(kind), self._calls(group), *self._cells(group, kind != "copy")])
            for kind, group in self._summary.by_kind.items()
            if group.seconds
        ]
        columns = [Column("kind"), Column("calls", Role.NUMBER), *self._figures]
        title = f"{self._noun.capitalize()}s by kind"
        return Table(title, columns, rows, is_minor=True, anchor="kernel-kinds")

    def kernels(self) -> Table:
        named, room = self._summary.by_name, self._room
        shown = room.top or room.choose(screen=5, document=15, page=50)
        least = 0 if room.top or room.size is Size.PAGE else MIN_ROW_SHARE
        large = [each for each in named[:shown] if self._summary.share(each.group) >= least]
        columns = [
            Column(self._noun),
            Column("kind"),
            Column("tensor cores"),
            Column("calls", Role.NUMBER),
            *self._figures,
            Column("op and module", Role.ASIDE),
            Column("line", Role.SITE),
        ]
        table = Table(
            f"Largest of {counted(len(named), self._noun)}",
            columns,
            [self._kernel_row(each) for each in large],
            Form.LIST,
            is_minor=not self._is_asked_for,
            side=self._side,
            hint="Where one is called from several places, the costliest is given.",
            anchor="kernels",
        )
        # A terminal has 80 columns, and no asides.
        if room.size is Size.SCREEN:
            return table.without({1, 2, 3})
        return table if room.size is Size.PAGE else table.without({2, 3})

    def places(self) -> Table:
        known = [pair for pair in self._summary.everything.places if any(pair[0])]
        rows = [
            Row([Cell(op), Cell(module), self._calls(group), *self._cells(group), site_cell(site)])
            for (op, module, site), group in known[:MAX_PLACES]
        ]
        columns = [Column("op"), Column("module"), Column("calls", Role.NUMBER), *self._figures]
        return Table(
            f"{self._noun.capitalize()}s by place",
            [*columns, Column("line", Role.SITE)],
            rows,
            Form.LIST,
            is_minor=True,
            hint="A backward op stands at the line and module of its forward op.",
            anchor="kernel-places",
        )

    def _kernel_row(self, kernel: NamedKernel) -> Row:
        (op, module, site), _ = kernel.group.places[0]
        arithmetic = self._summary.arithmetic(kernel)
        answers = {True: "yes", False: "no", None: "unknown"}
        return Row(
            [
                Cell(short_name(kernel.name)),
                Cell(kernel.kind),
                Cell(answers[arithmetic.uses_tensor_cores] if arithmetic else ""),
                self._calls(kernel.group),
                *self._cells(kernel.group, self._summary.multiplies(kernel)),
                Cell(" in ".join(filter(None, [op, module]))),
                site_cell(site),
            ]
        )

    def _calls(self, group: Group) -> Cell:
        calls = (self._summary.step_calls(group) or 0) if self._has_steps else group.calls
        return Cell(number(calls), calls)

    def _cells(self, group: Group, has_rate: bool = True) -> list[Cell]:
        seconds = (self._summary.step_seconds(group) or 0) if self._has_steps else group.seconds
        # A kernel that only prepares a product's operands has no rate of its own.
        rate = group.flops_per_s if has_rate else None
        return [
            Cell(duration(seconds), seconds),
            share_cell(self._summary.share(group)),
            Cell("" if rate is None else number(rate / self._rate_scale), rate),
        ]
