"""The right answer for each program in programs.py."""

import ast
from pathlib import Path
from typing import NamedTuple

PROGRAMS = Path(__file__).with_name("programs.py")
SOURCE = PROGRAMS.read_text()
LINES = SOURCE.splitlines()
STEPS = 120


class Fault(NamedTuple):
    name: str
    title: str
    period: int | None
    cause: str  # stepprof's word for it
    sign: str  # a pattern for the frames, events or source lines that give the cause away

    @property
    def line(self) -> int:
        return next(n for n, text in enumerate(LINES, 1) if text.endswith(f"planted: {self.name}"))

    @property
    def function(self) -> str:
        functions = [n for n in ast.walk(ast.parse(SOURCE)) if isinstance(n, ast.FunctionDef)]
        around = [n for n in functions if n.lineno <= self.line <= (n.end_lineno or 0)]
        return max(around, key=lambda node: node.lineno).name


COLLECTOR = r"\bcollect\b|Python GC"
FAULTS = [
    Fault("slow_loader", "Slow loader, every step", None, "data_wait", r"__next__"),
    Fault("slow_shard", "Slow sample, every 16", 16, "data_wait", r"__next__"),
    Fault("gc_called", "`gc.collect()`, every 10", 10, "gc", COLLECTOR),
    Fault("gc_automatic", "Automatic collections", None, "gc", COLLECTOR),
    Fault("checkpoint", "Checkpoint, every 20", 20, "checkpoint", r"\bsave\b"),
    Fault("validation", "Validation, every 15", 15, "evaluation", r"\bvalidate\b"),
    Fault("busy_thread", "Thread holds the GIL, every 18", 18, "gil_contention", r"\bsum\b"),
    Fault("blocking_call", "Blocking call, every 13", 13, "user_code", r"\bsleep\b"),
]
