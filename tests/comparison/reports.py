"""Reports of synthetic runs."""

import numpy as np

from stepprof.analysis.comparison import compare_reports
from stepprof.analysis.figures.summary import StepSummary
from stepprof.analysis.report import Report
from stepprof.recording.model import Recording, Timeline


def report(seconds=(), findings=(), kind="recording", **fields):
    timeline = Timeline.from_durations(np.asarray(seconds, dtype=float), **fields)
    recording = Recording([timeline], "run", kind)
    return Report(recording, StepSummary(count=len(timeline)), findings=list(findings))


def compare(before, after):
    return compare_reports([before], [after])


def amounts(comparison, kind):
    changes = comparison.to_dict()["changes"]
    return {c["name"]: (c["before"], c["after"]) for c in changes if c["kind"] == kind}
