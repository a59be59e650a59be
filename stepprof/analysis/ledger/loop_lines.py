"""Where a line stands in the training loop: which job it is part of, and if it makes batches."""

import re
from collections.abc import Hashable

import numpy as np

from stepprof.analysis.ledger import Account
from stepprof.analysis.ledger.accounts import OTHER
from stepprof.analysis.run import Run
from stepprof.analysis.run.labels import is_framework
from stepprof.recording.frames import Frame, Stack, user_frame

_FETCHES = re.compile(r"^(async )?for |\bnext\(")
_SLEEPS = re.compile(r"(time\.)?sleep\(")
_NAMED_FOR_BATCHES = re.compile(r"(get|next|make|load|sample|build|read|fetch)_?(mini_?)?batch")


class LoopLines:
    def __init__(self, run: Run) -> None:
        stacks, samples = run.timeline.stacks, run.samples
        seconds = np.bincount(samples["stack"], samples["seconds"], len(stacks))
        # The ledger keeps only the innermost line, so each gets back its commonest callers.
        self._callers = {user_frame(stacks[n]): stacks[n] for n in np.argsort(seconds).tolist()}
        in_model = np.unique(samples["stack"][(samples["phase"] > 0) & (samples["phase"] < OTHER)])
        calls = [event.stack for event in run.timeline.events if event.kind == "update"]
        calls = [each for each in (*calls, *(stacks[n] for n in in_model.tolist())) if each]
        common = _shared_start(calls)
        self._depth = len(common)  # These frames enclose the whole step.
        self._loop = {(frame.file, frame.function) for frame in common}
        self._training = {(frame.file, frame.function) for stack in calls for frame in stack}
        lines = [stack[self._depth - 1].line for stack in calls if common]
        self._first_model_line = min(lines, default=0)

    def is_pacing(self, account: Account) -> bool:
        """A sleep that is written beside the model's own calls is meant, and needs no diagnosis."""
        line = account.line
        if line is None or not _SLEEPS.match(line.source):
            return False
        return (line.file, line.function) in self._training

    def job_of(self, account: Account) -> Hashable:
        """The lines under one call of the loop's are one job, as are those of one `forward`."""
        line = account.line
        if line is None:
            return account.stack
        stack = self._callers.get(line, ())
        named = [frame for frame in stack if frame.user and not frame.function.startswith("<")]
        if account.in_model and named:
            return named[-1].file, named[-1].function
        inner = [frame for frame in stack[max(self._depth - 1, 0) :] if frame.user]
        return inner[0] if inner else account.stack

    def makes_batches(self, account: Account) -> bool:
        """The loop reads an iterator before it runs the model, or calls a function named so."""
        if account.phase != OTHER or account.line is None or not account.is_plain:
            return False
        stack = self._callers.get(account.line, ())
        below = [frame for frame in stack if (frame.file, frame.function) not in self._loop]
        if any(_NAMED_FOR_BATCHES.search(frame.function) for frame in below if frame.user):
            return True
        if not below or (is_framework(below[0]) and not below[0].user):
            return False
        return any(self._fetches(f, depth) for depth, f in enumerate(stack[: self._depth], 1))

    def _fetches(self, frame: Frame, depth: int) -> bool:
        is_loop = (frame.file, frame.function) in self._loop and frame.user
        is_before = depth < self._depth or frame.line < self._first_model_line
        return is_loop and is_before and _FETCHES.search(frame.source) is not None


def _shared_start(stacks: list[Stack]) -> list[Frame]:
    shared = []
    for frames in zip(*stacks, strict=False):
        if len({(frame.file, frame.function) for frame in frames}) > 1:
            break
        shared.append(frames[0])
    return shared
