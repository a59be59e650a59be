"""Reads from a thread's stack whether it rests, or may be saving."""

import ast
import functools
import io
import os
import re
import sys
import threading
from collections.abc import Collection, Iterator
from types import CodeType, FrameType
from typing import NamedTuple

from stepprof.capture.core.stacks import thread_stacks
from stepprof.capture.guard.old_files import locate
from stepprof.capture.patching.ownership import ignoring, is_ours

STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep

# A thread whose innermost frame is in one of these waits for something else.
_WAITING_MODULES = re.compile(
    r"(threading|queue|selectors|socket|socketserver|subprocess|asyncio/.*|concurrent/futures/.*"
    r"|multiprocessing/(?!spawn).*)\.py"
)
_TAKING_WORK = {("queue.py", "get"), ("multiprocessing/queues.py", "get")}
_RUNNING_JOB = {
    ("concurrent/futures/thread.py", "run"),
    ("concurrent/futures/process.py", "_process_worker"),
    ("multiprocessing/pool.py", "worker"),
    ("multiprocessing/spawn.py", "prepare"),  # A new process is loading the code of its job.
}
_WAITING_CALLS = ("sleep", "wait", "select", "poll", "recv", "accept", "acquire")
_SAVING_NAME = re.compile(r"sav(e|ing)|checkpoint|ckpt|snapshot|dump|persist|export|upload|write")


class Activity(NamedTuple):
    position: tuple[tuple[int, int], ...]  # It is the same for as long as the thread stands still.
    is_blocked: bool  # It waits for a lock, a thread or a process.
    awaits_process: bool
    awaits_work: bool  # From a queue.
    is_outside_program: bool  # It has only the frames of `threading` or of a pool.
    is_between_jobs: bool  # If it stands still, it waits for work or for its next turn.
    is_in_job: bool  # A pool has given it work.
    saving_function: str  # One whose name speaks of saving.


# Where stacks cannot be read safely, only the system tells whether a thread works.
UNKNOWN = Activity((), True, False, False, False, False, False, "")


def frames_from(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def standard_name(code: CodeType) -> str:
    """Its file within the standard library, or nothing."""
    file = code.co_filename
    if file.startswith("<frozen "):
        return file[len("<frozen ") : -1] + ".py"
    if not file.startswith(STANDARD_LIBRARY) or "-packages" in file:
        return ""
    return file[len(STANDARD_LIBRARY) :].replace(os.sep, "/")


def activity_of(thread: int) -> Activity | None:
    """Of another thread. None for one that has ended, and for one of our own."""
    if thread_stacks.why_unsafe() is None:
        return describe(thread_stacks.read_stack(thread))
    return UNKNOWN if any(each.ident == thread for each in threading.enumerate()) else None


def running_threads() -> list[int]:
    if thread_stacks.why_unsafe() is None:
        return thread_stacks.running_threads()
    return [each.ident or 0 for each in threading.enumerate()]


def describe(stack: thread_stacks.RawStack) -> Activity | None:
    if not stack or is_ours(stack[-1][0]):
        return None
    frames = [each for each in stack if not is_ours(each[0])]
    calls = [(standard_name(code), code.co_name) for code, _, _ in frames]
    depth = next(
        (n for n, (file, _) in enumerate(calls) if not _WAITING_MODULES.fullmatch(file)), len(calls)
    )
    awaits_work = not _TAKING_WORK.isdisjoint(calls[:depth])
    is_between_jobs = (
        awaits_work
        or depth == len(frames)
        or frames[depth][2] in _pauses_of_loops(frames[depth][0].co_filename)
    )
    names = (name for _, name in reversed(calls) if "train" not in name)
    return Activity(
        position=tuple((id(code), offset) for code, offset, _ in frames),
        is_blocked=depth > 0,
        awaits_process=any(file == "subprocess.py" for file, _ in calls[:depth]),
        awaits_work=awaits_work,
        is_outside_program=depth == len(frames),
        is_between_jobs=is_between_jobs,
        is_in_job=not _RUNNING_JOB.isdisjoint(calls),
        saving_function=next((name for name in names if _SAVING_NAME.search(name.lower())), ""),
    )


def holds_file(thread: int, paths: Collection[str]) -> bool:
    """Whether a variable of the thread's own functions may be one of these files, opened.

    Ask only where nothing else tells. A frame that returned while we held it would be freed by us.
    """
    if thread_stacks.why_unsafe() is not None:
        return True
    for frame in frames_from(sys._current_frames().get(thread)):
        if frame.f_code.co_name != "<module>" and not is_ours(frame.f_code):
            for value in list(frame.f_locals.values()):
                with ignoring(OSError, ValueError):
                    is_file = issubclass(type(value), io.IOBase)
                    if is_file and locate(value.fileno()) in paths:
                        return True
    return False


@functools.lru_cache(maxsize=64)
def _pauses_of_loops(file: str) -> frozenset[int]:
    """The lines on which an endless loop waits between its turns.

    That is at its top, at its end, or wherever it makes its only wait.
    """
    try:
        with open(file, "rb") as source:
            tree = ast.parse(source.read())
    except (OSError, RecursionError, SyntaxError, SystemError, ValueError):
        return frozenset()
    lines: set[int] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.While | ast.For):
            lines.add(node.lineno)
            if _is_endless(node):
                for statement in (*_at_edge(node.body, 0), *_at_edge(node.body, -1)):
                    lines.update(_lines_of_wait(statement))
                calls = [each for each in ast.walk(node) if isinstance(each, ast.Call)]
                waits = [each for each in calls if _is_wait(each)]
                lines.update(_lines_of_wait(waits[0]) if len(waits) == 1 else ())
    return frozenset(lines)


def _is_endless(loop: ast.While | ast.For) -> bool:
    """A loop that counts, or that empties what it tests, ends by itself."""
    if isinstance(loop, ast.For):
        return isinstance(loop.iter, ast.Call) and _name(loop.iter) in ("count", "cycle", "repeat")
    tested = {node.id for node in ast.walk(loop.test) if isinstance(node, ast.Name)}
    for node in ast.walk(loop):
        is_taking = isinstance(node, ast.Attribute) and node.attr.startswith("pop")
        changed = getattr(node, "value" if is_taking else "target", None)
        if isinstance(changed, ast.Name) and changed.id in tested:
            return False
    return True


def _at_edge(block: list[ast.stmt], edge: int) -> Iterator[ast.AST]:
    """The statements that may come first in the block, or last."""
    for statement in block[edge:][:1]:
        if isinstance(statement, ast.If):
            yield statement.test
            yield from _at_edge(statement.body, edge)
            yield from _at_edge(statement.orelse, edge)
        elif isinstance(statement, ast.Try | ast.With):
            yield from _at_edge(statement.body, edge)
        else:
            yield statement


def _lines_of_wait(statement: ast.AST) -> Iterator[int]:
    for node in ast.walk(statement):
        if isinstance(node, ast.Call) and not _SAVING_NAME.search(_name(node)):
            yield from range(node.lineno, (node.end_lineno or node.lineno) + 1)


def _is_wait(call: ast.Call) -> bool:
    """A queue's `get` has no key among its arguments, as a dictionary's has."""
    name = _name(call)
    return name in _WAITING_CALLS or (name == "get" and not call.args)


def _name(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", getattr(call.func, "id", "")))
