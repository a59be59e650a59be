"""The changes whose gain only a trial can tell, each with this run's evidence and a bound."""

from collections.abc import Iterator
from typing import NamedTuple

from stepprof.analysis.changes import Change, Facts, registered_changes
from stepprof.analysis.figures import Figures
from stepprof.analysis.run import Run
from stepprof.analysis.sections.section import Suggestion
from stepprof.analysis.units import counted
from stepprof.features.work import changes
from stepprof.features.work.call_lines import call_of_model
from stepprof.features.work.compiled import compiled_regions, graph_breaks
from stepprof.features.work.kernels.worth_trying import suggest_from_kernels
from stepprof.features.work.module_work import ModelWork, main_type, sum_flops
from stepprof.features.work.peaks import find_card
from stepprof.features.work.step_work import CountedOp, work_of
from stepprof.recording.frames import Frame, user_frame

MIN_SHARE = 0.05  # Of a normal step.
MIN_DEVICE_SHARE = 0.5  # Of a step, in modules during which the device was behind the host.
LARGE_ELEMENTWISE_SHARE = 0.2  # Fusing removes a part of that time, and compiling takes minutes.


class _Case(NamedTuple):
    change: Change
    site: Frame | None
    evidence: str
    at_most_s: float


def worth_trying(figures: Figures) -> list[Suggestion]:
    if not figures.is_live:
        return suggest_from_kernels(figures, MIN_SHARE)
    run, step_s = figures.run, figures.normal_step.seconds
    # While the step waits for its input, a quicker model gains nothing.
    if run is None or not step_s or work_of(run).row is None or figures.step_bound_by == "input":
        return []
    facts, advised = Facts(run), {each.change for each in figures.findings}
    found = [
        Suggestion(case.change.name, *case[1:], case.change.wording(facts))
        for case in _Cases(figures, run, step_s).all()
        if case.at_most_s >= MIN_SHARE * step_s and case.change.name not in advised
        if case.change.applies(facts)
    ]
    return sorted(found, key=lambda each: -(each.at_most_s or 0))


class _Cases:
    """Its times are those of the side that is the bound."""

    def __init__(self, figures: Figures, run: Run, step_s: float) -> None:
        self._run, self._work, self._step_s = run, work_of(run), step_s
        # A host that waits for the device between its own jobs gains from quicker kernels too.
        timed = ModelWork(figures.normal_step.modules, [], on_device=True)
        is_waited_for = sum(each.seconds for each in timed.roots) > MIN_DEVICE_SHARE * step_s
        self._is_device_bound = figures.step_bound_by == "device" or is_waited_for
        self._model = ModelWork(figures.normal_step.modules, self._work.ops, self._is_device_bound)
        floor_s, rows = figures.normal_step.floor_s or 0, run.prevailing
        if self._is_device_bound:
            updates = run.counter("device_optimizer_s")[rows]
            self._update_s = float(updates[updates > 0].mean()) if updates.any() else 0.0
            whole_s, self._room_s = floor_s or step_s, step_s
        else:
            self._update_s = float(run.phase("optimizer")[rows].mean())
            whole_s = step_s - float(run.phase("data")[rows].mean())
            self._room_s = step_s - floor_s  # The host gains no more than the device idles.
        self._modules_s = sum(each.seconds for each in self._model.roots)
        self._loose_s = max(whole_s - self._update_s - self._modules_s, 0)
        self._elementwise_s = sum(each.own_s for each in self._model if not each.own_ops)

    def all(self) -> Iterator[_Case]:
        # Quicker kernels help only where the step waits for them.
        if self._is_device_bound or (self._work.is_on_cpu and not self._run.on_device):
            yield from self._precision()
            yield from self._convolutions()
        for case in (*self._attention(), *self._fusion(), *self._breaks(), *self._optimizer()):
            yield case._replace(at_most_s=min(case.at_most_s, self._room_s))

    def _precision(self) -> Iterator[_Case]:
        half = changes.half_type(self._work) or ""
        for change, ops, dtype in (
            (changes.BF16, changes.ops_for_autocast(self._work), half),
            (changes.TF32, changes.ops_for_tf32(self._work), "tf32"),
        ):
            if ops and (seconds := self._seconds_of(ops)) >= MIN_SHARE * self._step_s:
                now = main_type(ops)
                saved_s = seconds * self._most_saved(now, dtype)
                if change is changes.BF16:  # All other ops then move half as many bytes.
                    saved_s += self._elementwise_s / 2
                kind = "TF32" if now == "tf32" else "Float32"
                evidence = f"{kind} products take {self._share(seconds)}."
                yield _Case(change, _line_of_model(ops), evidence, saved_s)

    def _most_saved(self, now: str, then: str) -> float:
        """A product that is bound by memory gains from smaller numbers, whatever the peaks."""
        card = find_card(self._run.timeline.device)
        before, after = (card.peak(now), card.peak(then)) if card else (None, None)
        if not (before and after):
            return 1.0
        return max(1 - before / after, 0.0 if then == "tf32" else 0.5)

    def _convolutions(self) -> Iterator[_Case]:
        if ops := changes.ops_for_channels_last(self._work):
            seconds = self._seconds_of(ops)
            evidence = f"Convolutions with channels first take {self._share(seconds)}."
            yield _Case(changes.CHANNELS_LAST, _line_of_model(ops), evidence, self._spare(ops))
        if ops := changes.ops_for_cudnn_benchmark(Facts(self._run)):
            evidence = f"Convolutions of constant shapes take {self._share(self._seconds_of(ops))}."
            yield _Case(changes.CUDNN_BENCHMARK, _line_of_model(ops), evidence, self._spare(ops))

    def _attention(self) -> Iterator[_Case]:
        """Its softmax and masks have no operations to go by, so its module's own time counts."""
        if ops := changes.ops_for_fused_attention(self._work):
            owners = {self._model.owner_of(op.module) for op in ops}
            seconds = sum(self._loose_s if each is None else each.own_s for each in owners)
            site = user_frame(max(ops, key=lambda op: op.flops).stack)
            evidence = f"Attention is written out, and takes up to {self._share(seconds)}."
            yield _Case(changes.FUSED_ATTENTION, site, evidence, seconds)

    def _fusion(self) -> Iterator[_Case]:
        seconds = self._elementwise_s
        if self._work.ops and seconds >= LARGE_ELEMENTWISE_SHARE * self._step_s:
            evidence = f"Norms and elementwise ops take {self._share(seconds)}."
            # Where the host is the bound, it is spared the calls of the products too.
            is_launching = self._run.on_device and not self._is_device_bound
            at_most_s = self._modules_s if is_launching else seconds
            yield _Case(changes.COMPILE, _line_of_model(self._work.ops), evidence, at_most_s)

    def _breaks(self) -> Iterator[_Case]:
        """A whole graph could save the time between the regions, and each region's entry."""
        breaks = [each for each in graph_breaks(self._run) if each.can_be_mended]
        if not breaks:
            return
        regions = compiled_regions(self._run)
        model_s = max(self._modules_s, sum(each.seconds for each in regions)) or self._loose_s
        if self._is_device_bound:  # The device's work inside the regions stays.
            model_s -= sum((r.device_forward_s or 0) + (r.device_backward_s or 0) for r in regions)
            model_s = max(model_s, 0) + max(self._step_s - self._loose_s - self._busy_s, 0)
        else:
            calls = sum(each.calls for each in regions)
            model_s -= sum(each.seconds for each in regions) / calls if calls else 0
        first = breaks[0]
        evidence = f"The graph breaks here {counted(first.count, 'time')}: {first.reason}."
        yield _Case(changes.MEND_GRAPH_BREAK, first.site, evidence, model_s)

    def _optimizer(self) -> Iterator[_Case]:
        change = next(
            (each for each in registered_changes() if each.name == "fused_optimizer"), None
        )
        trace = self._run.normal_trace
        stacks = [op.site.stack for op in trace.ops] if trace else []
        stacks = [s for s in stacks if any("torch/optim/" in frame.file for frame in s)]
        if change is not None and stacks:
            evidence = f"The optimizer is not fused, and takes {self._share(self._update_s)}."
            yield _Case(change, user_frame(stacks[-1]), evidence, self._update_s)

    @property
    def _busy_s(self) -> float:
        return self._modules_s + self._update_s

    def _seconds_of(self, ops: list[CountedOp]) -> float:
        wanted = set(map(id, ops))
        return self._model.seconds_of(lambda op: id(op) in wanted, self._loose_s)

    def _spare(self, ops: list[CountedOp]) -> float:
        """What these ops take beyond what they would at the card's peak."""
        card = find_card(self._run.timeline.device)
        peak = card.peak(main_type(ops)) if card else None
        return self._seconds_of(ops) - (sum_flops(ops) / peak if peak else 0)

    def _share(self, seconds: float) -> str:
        return f"{min(seconds / self._step_s, 1):.0%} of the step"


def _line_of_model(ops: list[CountedOp]) -> Frame | None:
    return user_frame(call_of_model(max(ops, key=lambda op: op.flops)))
