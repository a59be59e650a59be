"""`--step-on FILE:LINE`: a step is one turn of the innermost loop around that line."""

import re

from stepprof.steps.calls import FETCH, ITER, Call, Loop
from stepprof.steps.rule import Rule
from stepprof.steps.starts import Starts

_LINE = re.compile(r".+:[0-9]{1,9}")


def names_a_line(step_on: str) -> bool:
    return _LINE.fullmatch(step_on) is not None


class LoopRule(Rule):
    """Only calls are recorded, so a turn begins where they come round in no inner loop."""

    def __init__(self, starts: Starts, step_on: str) -> None:
        super().__init__(starts, f"turns of the loop at {step_on} (--step-on)")
        file, _, line = step_on.removeprefix("./").replace("\\", "/").rpartition(":")
        self._file, self._line = f"/{file.lstrip('/')}", int(line)
        self._first_line = 0  # Of the chosen loop. A loop inside it starts later.
        self._previous: Call | None = None
        self._seen: set[Call] = set()

    def hear(self, call: Call, time: float) -> bool:
        super().hear(call, time)
        index = self._find_loop(call)
        if index is None:
            return False
        place, previous = call.place, self._previous
        if (first := place.loop_lines[index][0]) > self._first_line:
            self.starts.drop_before(time)  # What has turned so far was a loop around this one.
            self._first_line, previous = first, None
        self._previous = call
        if previous is not None and place.loops[index] in previous.place.loops:
            came_round = call in self._seen or place.compare(previous.place) < 0
            if not came_round or not _inner_loops(call, index).isdisjoint(previous.place.loops):
                self._seen.add(call)
                return False
        self._seen = {call}
        self.starts.add(time, self.anchor)
        self.complete, self.anchor = True, place
        return True

    def _find_loop(self, call: Call) -> int | None:
        """Its index among the loops around the call."""
        place = call.place
        for index in reversed(range(len(place.loop_lines))):
            first, last = place.loop_lines[index]
            if self._first_line <= first <= self._line <= last:
                file = "/" + place.functions[place.depths[index]][0].replace("\\", "/").lstrip("/")
                if file.endswith(self._file) or self._file.endswith(file):
                    return index
        return None


def _inner_loops(call: Call, index: int) -> set[Loop]:
    """The `iter()` on a loop's first line runs before that loop, and not in it."""
    place, is_iter = call.place, call.kind == FETCH and call.role == ITER
    loops = zip(place.loops, place.loop_lines, place.depths, strict=True)
    return {
        loop
        for loop, (first, _), depth in list(loops)[index + 1 :]
        if not (is_iter and place.path[2 * depth + 1] == first)
    }
