"""What the traced normal step shows of each line: its ops, and its share of backward."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

import numpy as np

from stepprof.analysis.findings.diff import Diff
from stepprof.analysis.run.labels import library_frame, passes_through
from stepprof.recording.frames import Stack, user_frame
from stepprof.recording.model import PHASES, Bools, Floats, TracedOp

BACKWARD, OPTIMIZER = PHASES.index("backward"), PHASES.index("optimizer")
_PRODUCTS = re.compile(
    r"mm$|matmul|linear|conv|attention|einsum|tensordot|lstm|gru|rnn|cdist|linalg|fft"
    r"|^(?!aten::|torch\.(tensor|from_numpy)|oneflow\.|flow\.|Tensor\.)"  # A custom op is work too.
)
_WRAPS_DATA = re.compile(r"\.(as_)?tensor$|from_numpy$|::tolist$")
_LAYERS = re.compile(r"/nn/modules/(?!module\.py|container\.py|loss\.py|distance\.py)")


@dataclass
class LineOps:
    columns: Bools  # The diff's plain accounts on this line, outside backward.
    ops: list[TracedOp] = field(default_factory=list)
    backward_share: float | None = None  # It is None for a line that autograd has no part in.

    @property
    def calls(self) -> int:
        return sum(op.calls for op in self.ops)

    @property
    def op_s(self) -> float:
        """Making a tensor of Python's own data is no computing, and is left out."""
        return sum(op.seconds for op in self.ops if not _WRAPS_DATA.search(op.site.op))

    @property
    def is_model(self) -> bool:
        """Whether it calls a library's whole model, or its time is mostly in layers or products.

        On a device an op's time is only its launch, so there a model's products do not stand out.
        """
        modules = {op.site.module for op in self.ops} - {""}
        if any(each.rpartition(".")[0] in modules for each in modules):
            return True
        return 2 * sum(op.seconds for op in self.ops if _is_model(op)) > self.op_s


class TracedLines:
    def __init__(self, diff: Diff) -> None:
        self._diff, self._run = diff, diff.run
        phases = np.array([each.phase for each in diff.accounts])
        self.in_backward: Bools = diff.is_plain & (phases == BACKWARD)
        self.in_optimizer: Bools = diff.is_plain & (phases == OPTIMIZER)
        self._lines: dict[Hashable, LineOps] = defaultdict(
            lambda: LineOps(np.zeros(len(phases), bool))
        )
        for column in np.flatnonzero(diff.is_plain & ~self.in_backward):
            if stack := diff.accounts[column].stack:
                self._lines[self._key(stack)].columns[column] = True
        trace = diff.run.normal_trace
        self.saw_all = trace is not None and not trace.truncated
        self.ops = [op for op in trace.ops if op.site.op != "backward"] if trace else []
        for op in self.ops:
            if not passes_through(op.site.stack, "/utils/data/"):
                self._lines[self._key(op.site.stack)].ops.append(op)
        backward = trace.backward if trace is not None else []
        total_s = max(sum(each.spent.host_s for each in backward), 1e-12)
        # Ops that the tracer cannot see, such as TorchScript's, still show in backward.
        self.unseen_share = sum(each.spent.host_s for each in backward if not each.stack) / total_s
        for stack, spent in backward:
            if stack:
                self._lines[self._key(stack)].backward_share = spent.host_s / total_s

    def __iter__(self) -> Iterator[LineOps]:
        return iter(self._lines.values())

    def shares(self, line: LineOps) -> Floats:
        """The share of each account that is this line's, with its part of backward."""
        return np.asarray(line.columns + self.in_backward * (line.backward_share or 0))

    def stack_of(self, line: LineOps) -> Stack:
        if not line.columns.any():
            return max(line.ops, key=lambda op: op.seconds).site.stack
        return self._diff.accounts[int(np.argmax(self._diff.grown[0] * line.columns))].stack

    def _key(self, stack: Stack) -> Hashable:
        """A trainer does everything on one line of the user's, so its functions stand for lines."""
        line = user_frame(stack)
        if line is not None and line not in self._run.trainer_lines:
            return line
        inside = library_frame(stack, self._run.trainer_frames)
        return line, inside and (inside.file, inside.function)


def _is_model(op: TracedOp) -> bool:
    stack = op.site.stack
    in_layer = any(_LAYERS.search(frame.file) for frame in stack[-3:] if not frame.user)
    return (in_layer and not stack[-1].user) or _PRODUCTS.search(op.site.op) is not None
