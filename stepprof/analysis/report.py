"""The result of an analysis, and its JSON form."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

from stepprof.analysis.findings.finding import Finding
from stepprof.analysis.ledger import Ledger, book
from stepprof.analysis.run import Run
from stepprof.analysis.sections.normal_step import NormalStep
from stepprof.analysis.sections.summary import StepSummary
from stepprof.analysis.sections.suspects import Suspect
from stepprof.recording.model import DeviceTotals, Recording, SkippedCheck, Timeline

SCHEMA = 1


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
