"""Finds the loops of a function, from the backward jumps in its bytecode.

The bytes are searched directly: `dis` would hold the GIL for milliseconds over a long function.
"""

import dis
import functools
import os
import re
import sys
from collections.abc import Iterable, Iterator
from types import CodeType

JUMPS_ARE_ABSOLUTE = sys.version_info < (3, 11)
HANDLERS_ARE_MOVED = sys.version_info >= (3, 12)
# A compiled call is seen from a line where this file loops over its hooks. That loop never turns
# as a program's does, so it must not pass for the innermost one.
_COMPILED_CALL_WRAPPER = os.path.join("torch", "_dynamo", "eval_frame.py")


def _any_of(opcodes: Iterable[int | None]) -> re.Pattern[bytes]:
    return re.compile(b"[%s]" % re.escape(bytes(each for each in opcodes if each and each < 256)))


# JUMP_BACKWARD_NO_INTERRUPT is `yield from` or `await`, unless it leaves a handler.
_JUMP = _any_of(dis.hasjabs or (code for name, code in dis.opmap.items() if "BACKWARD" in name))
_WAITS = dis.opmap.get("JUMP_BACKWARD_NO_INTERRUPT")
_HANDLER = _any_of(map(dis.opmap.get, ("PUSH_EXC_INFO", "CLEANUP_THROW", "END_ASYNC_FOR")))


@functools.lru_cache(maxsize=1024)
def loop_lines(code: CodeType, _file: str) -> list[tuple[int, int]]:
    """First and last line of each loop, outermost first. Equal code from two files differs."""
    opcodes = code.co_code[::2]
    jumps = list(_backward_jumps(opcodes, code.co_code[1::2]))
    if not jumps or _file.endswith(_COMPILED_CALL_WRAPPER):
        return []
    lines: list[int | None] = []  # of each instruction
    for start, end, line in code.co_lines():
        lines += [line] * ((end - start) // 2)
    # Since 3.12 exception handlers stand at the end and jump back, which looks like a loop.
    handler = _HANDLER.search(opcodes) if HANDLERS_ARE_MOVED else None
    loops: dict[int, int] = {}
    spans: list[tuple[int, range]] = []
    for at, target in jumps:
        if handler and target < handler.start() <= at:
            for first, span in spans:  # a handler that leads back into a loop is part of it
                if target in span:
                    loops[first] = max(loops[first], lines[at] or 0)
        elif opcodes[at] != _WAITS and (body := set(filter(None, lines[target : at + 1]))):
            spans.append((min(body), range(target, at + 1)))
            loops[min(body)] = max(max(body), loops.get(min(body), 0))
    return sorted(loops.items())


def _backward_jumps(opcodes: bytes, arguments: bytes) -> Iterator[tuple[int, int]]:
    """The index of each one's instruction, and of its target."""
    for jump in _JUMP.finditer(opcodes):
        first = at = jump.start()
        while first and opcodes[first - 1] == dis.EXTENDED_ARG:
            first -= 1
        target = int.from_bytes(arguments[first : at + 1], "big")
        if not JUMPS_ARE_ABSOLUTE:  # it counts from the next instruction
            following = at + 1
            while opcodes[following : following + 1] == b"\0":  # an inline cache
                following += 1
            target = following - target
        if target <= at:
            yield at, target
