"""Gives the ranks that ran together one restart number.

Each of torchrun's agents counts only the failures of its own workers. When it restarts them
because another machine has failed or joined, its count stays as it was.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from stepprof.recording.format import Worker
from stepprof.recording.model import Timeline

Process = tuple[dict[str, Any], Timeline]  # A file's header, and its steps.


@dataclass
class _Group:
    """Processes that ran together: at first those of one agent, and then those of the job."""

    started: float
    count: int
    world_size: int
    agents: set[str]
    ranks: set[int] = field(default_factory=set)
    timelines: list[Timeline] = field(default_factory=list)

    def has_room_for(self, other: "_Group") -> bool:
        is_apart = self.agents.isdisjoint(other.agents) and self.ranks.isdisjoint(other.ranks)
        return is_apart and self.world_size == other.world_size

    def add(self, other: "_Group") -> None:
        self.count = max(self.count, other.count)
        self.agents |= other.agents
        self.ranks |= other.ranks
        self.timelines += other.timelines


def number_attempts(processes: Iterable[Process]) -> None:
    """Sets each timeline's `restart`. Those that no agent started keep their own count."""
    by_agent: dict[str, list[Process]] = defaultdict(list)
    for header, timeline in sorted(processes, key=lambda each: float(each[0]["started"])):
        if header.get("worker"):
            by_agent[Worker(*header["worker"]).agent].append((header, timeline))
    attempts: list[_Group] = []
    for starts in sorted(map(_starts_of_agent, by_agent.values()), key=len, reverse=True):
        _line_up(starts, attempts)
    number, earlier_agents = -1, set[str]()
    for attempt in sorted(attempts, key=lambda each: each.started):
        # New agents that have counted nothing are another job, as when a script runs two.
        is_restart = attempt.count > 0 or not attempt.agents.isdisjoint(earlier_agents)
        number = max(attempt.count, number + 1) if is_restart else 0
        earlier_agents |= attempt.agents
        for timeline in attempt.timelines:
            timeline.restart = number


def _starts_of_agent(processes: list[Process]) -> list[_Group]:
    """One group for each time that it started its workers. `processes` are in order of start."""
    groups: list[_Group] = []
    sessions: dict[int, int] = {}
    for header, timeline in processes:
        agent, slot, session = Worker(*header["worker"])
        count = header["restart"]
        if not groups or count != groups[-1].count or sessions.get(slot, session) != session:
            groups.append(_Group(float(header["started"]), count, header["world_size"], {agent}))
            sessions.clear()
        sessions[slot] = session
        groups[-1].ranks.add(header["rank"])
        groups[-1].timelines.append(timeline)
    return groups


def _line_up(starts: list[_Group], attempts: list[_Group]) -> None:
    """Clocks are compared only for an agent that has missed an attempt, as they may disagree."""
    with_room = [each for each in attempts if any(map(each.has_room_for, starts))]
    is_in_all = len(with_room) == len(starts) and all(map(_Group.has_room_for, with_room, starts))
    for index, start in enumerate(starts):
        choices = [with_room[index]] if is_in_all else with_room
        choices = [each for each in choices if each.has_room_for(start)]
        if choices:
            min(choices, key=lambda each: abs(each.started - start.started)).add(start)
        else:
            attempts.append(start)
