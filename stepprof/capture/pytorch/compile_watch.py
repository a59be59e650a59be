"""Counts Dynamo's compilations, and notes why it compiled again."""

import sys
from time import perf_counter
from types import CodeType
from typing import Any

from stepprof.capture.core.journal import Journal
from stepprof.capture.patching import torch_internals as internals
from stepprof.capture.patching.ownership import ignoring
from stepprof.recording.recompile_reasons import describe_recompile


class CompileWatch:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._count = 0
        self._reasons_seen: dict[int, int] = {}

    def count(self) -> int:
        utils = sys.modules.get(internals.DYNAMO_UTILS)
        convert = sys.modules.get(internals.DYNAMO_CONVERTER)
        if utils is None or convert is None:
            return 0
        compiles = getattr(convert, "FRAME_COMPILE_COUNTER", None)
        count = sum(compiles.values()) if compiles else 0
        if count != self._count:
            self._count = count
            with ignoring(AttributeError):
                self._note_reasons(utils.guard_failures)
        return count

    def _note_reasons(self, failures: dict[CodeType, list[Any]]) -> None:
        for code, reasons in list(failures.items()):
            if len(reasons) > self._reasons_seen.get(id(code), 0):
                self._reasons_seen[id(code)] = len(reasons)
                detail = describe_recompile(code, str(reasons[-1]))
                self._journal.event("recompile", perf_counter(), 0.0, None, detail)
