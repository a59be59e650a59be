"""Finds the ranks below a process, and has them record the same steps."""

import time
from collections.abc import Callable

from stepprof.capture.control.attachment import Position
from stepprof.launcher import processes
from stepprof.launcher.attaching.targets import Refusal, find_candidates
from stepprof.launcher.attaching.visit import Visit

POLL_S = 0.02
SEARCH_EVERY_S = 0.5
SILENT_PARENT_S = 2.0  # A parent that only waits for its ranks never answers.
LATE_RANK_S = 10.0
LETTING_GO_S = 15.0


class Job:
    def __init__(self, pid: int, get_request: Callable[[], tuple[str, int | None]]) -> None:
        self._pid, self._get_request = pid, get_request
        self._visits: dict[int, Visit] = {}
        self._search_at = 0.0
        self._first_steps_at: float | None = None
        self._anchor: tuple[str, float] | None = None
        self._anchored: set[int] = set()

    @property
    def recorded(self) -> list[Visit]:
        return [each for each in self._visits.values() if each.rank is not None]

    @property
    def stepping(self) -> list[Visit]:
        return [each for each in self._visits.values() if each.first_steps]

    @property
    def refusals(self) -> list[Refusal]:
        return [each.refusal for each in self._visits.values() if each.refusal is not None]

    def advance(self) -> bool:
        """False once there is nothing more to wait for."""
        self._search()
        self._poll()
        self._line_up()
        visits = list(self._visits.values())
        if not visits:
            name = processes.read(self._pid, "comm").strip()
            reason = (
                f"it is {name}, not Python, and no process below it has loaded PyTorch or OneFlow"
            )
            raise Refusal(self._pid, f"{reason}: give the id of the trainer or of its launcher")
        if self.stepping and all(each.is_over for each in self.stepping):
            return False
        if all(each.is_over for each in visits):
            self._search_at = 0.0
            self._search()
        return not all(each.is_over for each in self._visits.values())

    def let_go(self) -> None:
        visits, deadline = self._visits.values(), time.monotonic() + LETTING_GO_S
        try:
            for visit in visits:
                visit.ask_to_stop()
            while not all(each.is_over for each in visits) and time.monotonic() < deadline:
                self._poll()
        finally:
            for visit in visits:
                visit.close()

    def _poll(self) -> None:
        for visit in self._visits.values():
            visit.poll()
        time.sleep(POLL_S)

    def _search(self) -> None:
        """Looks for ranks a generation at a time, so as not to disturb a trainer's children."""
        now = time.monotonic()
        if now < self._search_at or self.has_all_ranks():
            return
        self._search_at = now + SEARCH_EVERY_S
        for level in find_candidates(self._pid):
            for target in level:
                if target.pid not in self._visits:
                    self._visits[target.pid] = Visit(target, self._get_request)
            visits = [self._visits[target.pid] for target in level]
            if any(_is_entering(each) and now - each.began < SILENT_PARENT_S for each in visits):
                return

    def has_all_ranks(self) -> bool:
        recorded = self.recorded
        if not recorded:
            return False
        wanted = max(
            int(each.target.environment.get("LOCAL_WORLD_SIZE") or each.world_size)
            for each in recorded
        )
        return len({each.rank for each in recorded if _is_rank(each)}) >= wanted

    def _line_up(self) -> None:
        """The ranks are entered at different steps, and all count from the latest of those."""
        ranks, now = [each for each in self.stepping if each.world_size > 1], time.monotonic()
        if ranks and self._anchor is None:
            self._first_steps_at = self._first_steps_at or now
            known = {each.rank for each in self.recorded if each.world_size > 1}
            is_complete = self.has_all_ranks() and known == {each.rank for each in ranks}
            is_alone = len(self._visits) == 1 and "RANK" in ranks[0].target.environment
            if is_complete or is_alone or now - self._first_steps_at > LATE_RANK_S:
                self._anchor = choose_anchor([each.first_steps for each in ranks])
        for visit in ranks if self._anchor is not None else ():
            if visit.target.pid not in self._anchored:
                self._anchored.add(visit.target.pid)
                visit.send("anchor", *self._anchor or ())


def choose_anchor(first_steps: list[list[Position]]) -> tuple[str, float]:
    """From each rank's first two positions, a measure and the value at which all begin to count.

    The count of collectives is exact, however far one rank's host runs ahead of another's.
    """
    if all(second.collectives > first.collectives for first, second in first_steps):
        return "collectives", max(first.collectives for first, _ in first_steps)
    step_s = min(second.clock - first.clock for first, second in first_steps)
    return "clock", max(first.clock for first, _ in first_steps) - step_s / 2


def _is_rank(visit: Visit) -> bool:
    """A process that has an optimizer but makes no step may be only the ranks' parent."""
    may_step = visit.has_optimizer and time.monotonic() - visit.began < LATE_RANK_S
    return visit.world_size > 1 or bool(visit.first_steps) or may_step


def _is_entering(visit: Visit) -> bool:
    return visit.rank is None and not visit.is_over
