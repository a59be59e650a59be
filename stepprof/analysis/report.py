"""The result of an analysis, and its JSON form."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from stepprof.analysis.ledger import Ledger, book
from stepprof.analysis.lines import Line
from stepprof.analysis.modules import ModuleRow
from stepprof.analysis.run import Run
from stepprof.analysis.workers import WorkerLine
from stepprof.recording.frames import Frame
from stepprof.recording.model import DeviceTotals, Recording, SkippedCheck, Timeline

SCHEMA = 1
WAIT_LOSS_SHARE = 0.1


@dataclass
class Finding:
    pattern: str  # periodic, sporadic, every_step, shift, drift or warmup
    cause: str
    steps: list[int]  # the steps affected; for a shift or drift its first; none for every_step
    lost_s: float | None
    evidence: str
    fix: str
    period: float | None = None
    period_s: float | None = None
    site: Frame | None = None
    library_site: Frame | None = None  # where the time went inside a library that `site` called
    rank: int | None = None
    waited_s: float | None = None
    faster: bool = False  # a shift after which steps are faster: the slow ones are those before it
    lines: tuple[Frame, ...] = field(default=(), compare=False)  # All that hold some of its time.
    lost_is_bound: bool = False  # `lost_s` is all that the line takes, so a fix saves no more.
    together_with: tuple[Frame, ...] = ()  # They must be fixed too for `lost_s` to be saved.
    lost_range_s: tuple[float, float] | None = None  # Where the device's work cannot all be seen.
    names_lines: bool = field(default=False, compare=False)  # Its sites' whole time is this cause.

    @property
    def is_spike(self) -> bool:
        return self.pattern in ("periodic", "sporadic")

    @property
    def is_mere_wait(self) -> bool:
        return (self.lost_s or 0) < WAIT_LOSS_SHARE * (self.waited_s or 0)

    def scale_loss(self, factor: float) -> None:
        if self.lost_s is not None:
            self.lost_s *= factor
        if self.lost_range_s is not None:
            self.lost_range_s = factor * self.lost_range_s[0], factor * self.lost_range_s[1]

    def to_dict(self) -> dict[str, Any]:
        return {
            "pattern": self.pattern,
            "period": self.period,
            "period_s": self.period_s,
            "steps": self.steps,
            "cause": self.cause,
            "site": site_dict(self.site),
            "library_site": site_dict(self.library_site),
            "rank": self.rank,
            "lost_s": self.lost_s,
            "lost_is_bound": self.lost_is_bound,
            "lost_range_s": list(self.lost_range_s) if self.lost_range_s else None,
            "together_with": [site_dict(each) for each in self.together_with],
            "waited_s": self.waited_s,
            "faster": self.faster,
            "evidence": self.evidence,
            "fix": self.fix,
        }


@dataclass
class Suspect:
    """One op at one line. The figures are for the whole source where it has no steps."""

    op: str
    kind: str
    device: str
    site: Frame | None
    calls_per_step: float
    seconds_per_step: float | None
    bytes_per_step: float | None = None
    direction: str | None = None
    shapes: str = ""
    module: str = ""
    origin: Frame | None = None  # for an upload: the line that made the tensor on the CPU

    def to_dict(self) -> dict[str, Any]:
        return {**vars(self), "site": site_dict(self.site), "origin": site_dict(self.origin)}


@dataclass
class StepSummary:
    count: int = 0
    total_s: float | None = None
    median_s: float | None = None
    mean_s: float | None = None
    p99_s: float | None = None
    device_median_s: float | None = None
    true_cost_s: float | None = None  # of a step, where most steps only queue their work
    warmup: int = 0  # leading steps that were set apart
    normal_s: float | None = None  # the median without warm-up and slow steps
    slow_median_s: float | None = None
    found_by: str = ""


class ForwardLine(NamedTuple):
    """The part of the backward pass that a line of the forward pass has caused."""

    site: Frame
    seconds: float
    device_s: float | None


@dataclass
class NormalStep:
    seconds: float | None = None  # The mean of the normal steps.
    lines: list[Line] = field(default_factory=list)  # They sum to `seconds`.
    modules: list[ModuleRow] = field(default_factory=list)
    worker_lines: list[WorkerLine] = field(default_factory=list)
    backward_lines: list[ForwardLine] = field(default_factory=list)
    samples_per_s: float | None = None
    floor_s: float | None = None  # What the step would take if the host cost nothing.
    floor_range_s: tuple[float, float] | None = None
    communication_s: float | None = None  # In collectives that no work hid.

    def to_dict(self) -> dict[str, Any]:
        def write(row: Any) -> dict[str, Any]:
            fields = row._asdict().items()
            return {key: site_dict(each) if key.endswith("site") else each for key, each in fields}

        fields = {
            key: [write(row) for row in value] if isinstance(value, list) else value
            for key, value in vars(self).items()
        }
        return fields | {"floor_range_s": self.floor_range_s and list(self.floor_range_s)}


@dataclass
class Report:
    recording: Recording = field(repr=False)
    steps: StepSummary
    phases: dict[str, float | None] = field(default_factory=dict)
    slow_steps: list[int] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    suspects: list[Suspect] = field(default_factory=list)
    costliest_ops: list[Suspect] = field(default_factory=list)  # of a traced step, by line
    slow_step_ops: list[Suspect] = field(default_factory=list)  # that the normal step did not run
    device: DeviceTotals = field(default_factory=DeviceTotals)
    device_phases: dict[str, float] = field(default_factory=dict)
    bound_by: str | None = None  # host, device or input
    skipped_checks: list[SkippedCheck] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    shown: int = 0  # index of the timeline that `steps`, `phases` and `slow_steps` describe
    overhead: float | None = None  # stepprof's own share of the run's time, as it measured it
    normal_step: NormalStep = field(default_factory=NormalStep)
    other: dict[str, float] = field(default_factory=dict)  # The parts of `phases["other"]`.
    device_failure: str | None = None  # It is one of the notes too.
    top: int | None = None  # How many lines and modules its text shows, if not the usual number.

    @property
    def timeline(self) -> Timeline:
        return self.recording.timelines[self.shown]

    @cached_property
    def run(self) -> Run | None:
        """The shown timeline's steps. It is None for a source without steps."""
        return Run(self.timeline, self.recording.kind == "recording") if self.timeline else None

    @cached_property
    def ledger(self) -> Ledger | None:
        return None if self.run is None else book(self.run)

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "source": {
                "path": self.recording.source or None,
                "kind": self.recording.kind,
                "framework": self.timeline.framework,
                "device": self.timeline.device,
                "ranks": self.recording.ranks,
            },
            "steps": asdict(self.steps),
            "phases": self.phases,
            "other": self.other,
            "normal_step": self.normal_step.to_dict(),
            "slow_steps": self.slow_steps,
            "findings": [finding.to_dict() for finding in self.findings],
            "suspects": [suspect.to_dict() for suspect in self.suspects],
            "costliest_ops": [op.to_dict() for op in self.costliest_ops],
            "slow_step_ops": [op.to_dict() for op in self.slow_step_ops],
            "device": asdict(self.device),
            "device_phases": self.device_phases,
            "bound_by": self.bound_by,
            "overhead": self.overhead,
            "skipped_checks": [check._asdict() for check in self.skipped_checks],
            "notes": self.notes,
        }


def site_dict(frame: Frame | None) -> dict[str, Any] | None:
    if frame is None:
        return None
    return {"file": frame.file, "line": frame.line, "function": frame.function}
