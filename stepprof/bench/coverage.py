"""Which ops of a recording have a case."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from stepprof.bench.cases import Case
from stepprof.recording.model import Recording, Timeline

# The frameworks' inner names for an op, and the public one, both as `_stem` writes them.
_SYNONYMS = {
    "addmm": "linear",
    "mm": "matmul",
    "bmm": "matmul",
    "convolution": "conv",
    "threshold": "relu",
    "view": "reshape",
    "concat": "cat",
    "clip": "clamp",
    "vectornorm": "norm",
    "nllloss": "crossentropy",
    "crossentropyloss": "crossentropy",
}
_PREFIX = re.compile(r"^_*(native_|cudnn_|mkldnn_|linalg_)?")
_SUFFIX = re.compile(r"(_with_indices|_backward|_forward|_impl_index|_legit|_data).*")


@dataclass
class CoverageRow:
    op: str
    calls: float | None
    seconds: float | None
    cases: list[str]


def list_coverage(recording: Recording, cases: Sequence[Case]) -> list[CoverageRow]:
    """The recording's ops, those that took longest first."""
    rows: dict[str, CoverageRow] = {}
    for timeline in recording.timelines:
        for op, calls, seconds in _list_ops(timeline):
            if op not in rows:
                titles = [case.title for case in cases if covers(case, op)]
                rows[op] = CoverageRow(op, None, None, titles)
            row = rows[op]
            row.calls = row.calls if calls is None else (row.calls or 0) + calls
            row.seconds = row.seconds if seconds is None else (row.seconds or 0) + seconds
    rows.pop("backward", None)  # a trace's entry for the whole backward pass
    return sorted(rows.values(), key=lambda row: (-(row.seconds or 0), row.op))


def covers(case: Case, op: str) -> bool:
    return _stem(case.op) == _stem(op) and (case.backward or "backward" not in op)


def _list_ops(timeline: Timeline) -> list[tuple[str, float | None, float | None]]:
    counted: list[tuple[str, float | None, float | None]]
    counted = [(op, *total) for op, total in timeline.totals.get("op", {}).items()]
    if not counted:
        traced = (op for trace in timeline.traces for op in trace.ops)
        counted = [(op.site.op, op.calls, op.seconds) for op in traced]
    return [*counted, *((site.op, None, None) for site in timeline.call_sites)]


def _stem(op: str) -> str:
    """`aten::native_batch_norm`, `oneflow._C.batch_norm` and `nn.BatchNorm2d` are all batchnorm."""
    name = op.rpartition("::")[2].split(".")[0 if "::" in op else -1]
    name = re.sub(r"^__[ri]?(add|mul|sub|matmul)__$", r"\1", name.lower())
    name = re.sub(r"2d$", "", _SUFFIX.sub("", _PREFIX.sub("", name)).replace("_", ""))
    return _SYNONYMS.get(name, name)
