"""Sorts a recording's processes into jobs, picks one, and says what is missing from it."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace

import numpy as np

from stepprof.analysis.findings.finding import Finding
from stepprof.analysis.ranks.words import name_ranks, upper_first
from stepprof.analysis.units import counted, duration, place
from stepprof.recording.frames import user_frame
from stepprof.recording.model import Recording, Timeline, UnreadRanks
from stepprof.recording.splice import concatenate

MAX_LISTED = 3
Attempt = list[Timeline]  # the ranks that ran together, until they ended or were restarted


@dataclass
class Job:
    attempts: list[Attempt]
    recording: Recording  # with one timeline for each rank, through all restarts

    @property
    def is_distributed(self) -> bool:
        timelines = self.recording.timelines
        return len(timelines) > 1 or (
            timelines[0].world_size > 1 and self.recording.kind == "recording"
        )

    def rank_to_show(self, findings: list[Finding]) -> int:
        """The index of the rank most at fault, so that its slow steps are the findings' steps."""
        timelines = self.recording.timelines
        most = max(map(len, timelines))
        whole = [index for index, each in enumerate(timelines) if len(each) == most]
        at_fault = findings[0].rank if findings else None
        return next((index for index in whole if timelines[index].rank == at_fault), whole[0])


def choose_job(recording: Recording) -> Job:
    """The job that trained for longest. A process that only calls a model ranks below it."""
    jobs = _sort_into_jobs(recording)
    attempts = max(jobs, key=_weight)
    by_rank: dict[int, list[Timeline]] = defaultdict(list)
    for timeline in (each for attempt in attempts for each in attempt):
        by_rank[timeline.rank].append(timeline)
    timelines = [_join_attempts(by_rank[rank]) for rank in sorted(by_rank)]
    job = Job(attempts, replace(recording, timelines=timelines, notes=list(recording.notes)))
    job.recording.notes += _note_other_jobs(attempts, [j for j in jobs if j is not attempts])
    job.recording.notes += _note_restarts(attempts)
    if job.is_distributed:
        job.recording.notes += _note_absences(attempts[-1], recording)
    if recording.unread is not None:
        job.recording.notes.append(
            f"Each rank's step times were read. Lines and causes come from {len(timelines)} ranks: "
            "the latest, those that ended unlike the rest, and a spread of usual ones."
        )
    return job


def missing_ranks(attempt: Attempt, unread: UnreadRanks | None) -> list[int]:
    present = {each.rank for each in attempt}.union(unread.ranks if unread is not None else ())
    return [rank for rank in range(attempt[0].world_size) if rank not in present]


def _join_attempts(timelines: list[Timeline]) -> Timeline:
    """Join one rank's attempts, end to end."""
    if len(timelines) == 1:
        return timelines[0]
    shifts_s, clock = [], float(timelines[0].start_s[0])
    for each in timelines:
        shifts_s.append(clock - float(each.start_s[0]))
        clock = float(each.start_s[-1] + each.duration_s[-1]) + shifts_s[-1]
    joined, last = concatenate(timelines, shifts_s), timelines[-1]
    return replace(
        joined,
        restart=last.restart,
        finished=last.finished,
        open_step=last.open_step,
        exit=last.exit,
    )


def _sort_into_jobs(recording: Recording) -> list[list[Attempt]]:
    """The second process with some rank belongs to a second job. They come in order of start."""
    if recording.kind != "recording":
        return [[list({each.rank: each for each in reversed(recording.timelines)}.values())[::-1]]]
    seen: Counter[object] = Counter()
    attempts: dict[tuple[int, int, bool, int], Attempt] = defaultdict(list)
    for each in recording.timelines:
        # A rank's helper process inherits its environment, and with it the rank.
        kind = each.world_size, _trains(each)
        turn = seen[each.restart, each.rank, kind]
        seen[each.restart, each.rank, kind] += 1
        attempts[each.restart, turn, kind[1], each.world_size].append(each)
    jobs: dict[tuple[int, bool, int], list[Attempt]] = {}
    for (restart, turn, trains, size), attempt in sorted(attempts.items()):
        key = turn, trains, size
        if restart and key not in jobs:  # an elastic job may come back with another size
            key = next((other for other in jobs if other[:2] == key[:2] and other[2] > 1), key)
        jobs.setdefault(key, []).append(attempt)
    return list(jobs.values())


def _trains(timeline: Timeline) -> bool:
    """A rank that is never seen to learn still trains if its group calls collectives."""
    columns = [timeline.phases.get(name) for name in ("backward", "optimizer")]
    columns.append(timeline.counters.get("collective_s"))
    return any(column is not None and bool(np.any(column)) for column in columns)


def _weight(job: list[Attempt]) -> tuple[bool, float]:
    longest = [max(float(each.duration_s.sum()) for each in attempt) for attempt in job]
    return _trains(job[0][0]), sum(longest)


def _note_other_jobs(shown: list[Attempt], others: list[list[Attempt]]) -> list[str]:
    if not others:
        return []

    def describe(job: list[Attempt]) -> str:
        first = job[0][0]
        more = f" and {counted(len(job[0]) - 1, 'more rank')}" if len(job[0]) > 1 else ""
        return f"{first.file}{more} ({counted(len(first), 'step')})"

    others = sorted(others, key=_weight, reverse=True)
    listed = ", ".join(map(describe, others[:MAX_LISTED]))
    listed += f" and {len(others) - MAX_LISTED} more" if len(others) > MAX_LISTED else ""
    verb = "trained" if _trains(shown[0][0]) else "ran"
    return [
        f"Several processes recorded steps, and are not ranks of one job. This report shows the "
        f"one that {verb} for longest, {describe(shown)}. Not shown: {listed}. "
        "To see one, give its file to `stepprof report`."
    ]


def _note_restarts(attempts: list[Attempt]) -> list[str]:
    if len(attempts) == 1:
        count = attempts[0][0].restart
        if not count:
            return []
        return [f"The job had restarted {counted(count, 'time')} before these steps."]
    longest = [max(attempt, key=len) for attempt in attempts]
    spans = [f"{each.numbers[0]}-{each.numbers[-1]}" for each in longest]
    spans = spans if len(spans) <= 2 * MAX_LISTED else [*spans[:MAX_LISTED], "...", spans[-1]]
    return [
        f"The job restarted {counted(len(attempts) - 1, 'time')}. The figures cover every "
        f"attempt (steps {', '.join(spans)}), and not the time between them."
    ]


def _note_absences(attempt: Attempt, recording: Recording) -> list[str]:
    notes = []
    missing = missing_ranks(attempt, recording.unread)
    if missing:
        lack = "no steps were recorded" if recording.kind == "recording" else "there is no file"
        notes.append(f"Missing: {lack} for {name_ranks(missing)} of {attempt[0].world_size}.")
    unfinished = [each for each in attempt if not each.finished]
    last = max(int(each.numbers[-1]) for each in attempt)
    if unfinished:
        verb = "is still going, or was" if len(unfinished) == 1 else "are still going, or were"
        notes.append(f"{upper_first(name_ranks(each.rank for each in unfinished))} {verb} killed.")
    # Files of a running job are read one after another, so those differ by a few steps.
    behind = [each for each in attempt if each.numbers[-1] < last - (not each.finished)]
    if behind and len(unfinished) < len(attempt):
        first = min(behind, key=lambda each: int(each.numbers[-1]))
        more = f", and {counted(len(behind) - 1, 'other')} early too" if len(behind) > 1 else ""
        notes.append(
            f"Rank {first.rank} stopped after step {first.numbers[-1]}{more}; "
            f"the job went on to step {last}."
        )
    return notes + _note_open_steps(attempt)


def _note_open_steps(attempt: Attempt) -> list[str]:
    """In a hang, the rank that stands somewhere else than the others is the one to look at."""
    at_line: dict[str, list[Timeline]] = defaultdict(list)
    for each in attempt:
        if each.open_step is not None:
            frame = user_frame(each.open_step.stack)
            at_line[f" at {place(frame)} in {frame.function}" if frame else ""].append(each)
    return [
        f"A last step did not end on {name_ranks(each.rank for each in stuck)}: it had run for "
        f"{duration(max(each.open_step.seconds for each in stuck if each.open_step))}{where}."
        for where, stuck in sorted(at_line.items(), key=lambda item: len(item[1]))[:MAX_LISTED]
    ]
