"""Call stacks, copied out of frames and interned.

No frame is ever kept: a frame keeps the user's tensors alive.
"""

import inspect
from types import CodeType, FrameType

from stepprof.capture.loops import loop_lines
from stepprof.capture.ownership import is_ours

MAX_SITES = 8192

Line = tuple[CodeType, int]
Loop = int  # identifies one `for` or `while` statement, as reached through one stack


class Site:
    """One stack, outermost line first."""

    __slots__ = ("_loops", "_outer", "_relation", "key", "lines", "number", "offset")

    def __init__(self, lines: tuple[Line, ...], offset: int, outer: frozenset[Loop]) -> None:
        self._outer = outer
        self._relation = 0, 0, False  # to the site last asked about, which seldom changes
        self.lines = lines
        self.key = hash(tuple((id(code), line) for code, line in lines))
        self.offset = offset  # tells apart calls on one line
        self.number = 0  # its id in the file, once written
        self._loops: dict[bool, tuple[Loop, ...]] = {}

    def loops(self, in_generators: bool = True) -> tuple[Loop, ...]:
        """The loops that this site runs in, outermost first."""
        if in_generators not in self._loops:
            found: list[Loop] = []
            path = 0
            for code, line in self.lines:
                if in_generators or not code.co_flags & inspect.CO_GENERATOR:
                    found += [
                        hash((path, id(code), first))
                        for first, last in loop_lines(code, code.co_filename)
                        if first <= line <= last
                    ]
                path = hash((path, id(code), line))
            self._loops[in_generators] = tuple(loop for loop in found if loop not in self._outer)
        return self._loops[in_generators]

    def compare(self, other: "Site") -> int:
        """-1 if this comes earlier in the source, 1 if later, 0 if that cannot be told."""
        relation = self._relation
        return (relation if relation[0] == other.key else self._relate(other))[1]

    def shares_loop(self, other: "Site") -> bool:
        relation = self._relation
        return (relation if relation[0] == other.key else self._relate(other))[2]

    def _relate(self, other: "Site") -> tuple[int, int, bool]:
        order = 0
        for (code, line), (other_code, other_line) in zip(self.lines, other.lines, strict=False):
            if code is not other_code or line != other_line:
                order = 0 if code is not other_code else -1 if line < other_line else 1
                break
        mine, theirs = self.loops(), other.loops()
        self._relation = other.key, order, bool(mine and theirs) and mine[0] == theirs[0]
        return self._relation


class Sites:
    def __init__(self, outer_loops: frozenset[Loop] = frozenset()) -> None:
        self.outer_loops = outer_loops  # round the whole recording, so none of its business
        self._known: dict[int, Site] = {}

    def at(self, frame: FrameType | None) -> Site:
        # Line numbers are slow to work out, so the lookup goes by bytecode offsets.
        key, walker = 0, frame
        while walker is not None:
            key = hash((key, id(walker.f_code), walker.f_lasti))
            walker = walker.f_back
        site = self._known.get(key)
        if site is None:
            if len(self._known) >= MAX_SITES:
                self._known.clear()
            site = self._known[key] = Site(*_copy_stack(frame), self.outer_loops)
        return site


def _copy_stack(frame: FrameType | None) -> tuple[tuple[Line, ...], int]:
    lines: list[Line] = []
    offset = 0
    while frame is not None:
        code = frame.f_code
        if not is_ours(code):
            offset = offset if lines else frame.f_lasti
            lines.append((code, frame.f_lineno or code.co_firstlineno))
        frame = frame.f_back
    return tuple(reversed(lines)), offset
