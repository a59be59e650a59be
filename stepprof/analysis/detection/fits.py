"""Grids that events may keep, each fitted and scored against chance.

Events are positions on an axis of whole cells. A grid is *exact*, or *loose*: its period is
fractional, or the events jitter about its beats.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from math import log

import numpy as np
from scipy import fft

from stepprof.analysis.detection.chance import score_hits, search_cost
from stepprof.recording.model import Bools, Floats, Ints

MIN_HITS = 3
MIN_LOOSE_HITS = 4
MIN_HIT_RATE = 0.45
MIN_PART_HITS = 6  # for a rhythm that is present in only a part of the run


@dataclass
class Track:
    events: Ints  # rising
    seen: Bools  # the cells in which an event could have been seen
    origin: int | None = None  # the step number of cell 0, where a cell is one step

    @cached_property
    def _seen_before(self) -> Ints:
        return np.concatenate([[0], np.cumsum(self.seen)])

    def count_seen(self, first: Floats, last: Floats) -> Ints:
        low = np.clip(np.ceil(first), 0, len(self.seen)).astype(np.int64)
        high = np.clip(np.floor(last) + 1, 0, len(self.seen)).astype(np.int64)
        return np.asarray(self._seen_before[high] - self._seen_before[low])

    @cached_property
    def cells(self) -> int:
        return int(np.count_nonzero(self.seen))


@dataclass
class Fit:
    score: float
    period: float
    members: Ints  # indices of events
    tolerance: float  # how far from its beat a member may be; 0 on an exact grid
    phase: float | None = None  # the position of a beat; None for chains


def fit_exact(track: Track, period: int) -> Fit | None:
    phases = track.events % period
    phase = int(np.bincount(phases).argmax())
    members = np.flatnonzero(phases == phase)
    if len(members) < MIN_HITS:
        return None
    beats = np.arange(phase, len(track.seen), period)
    hit = np.zeros(len(beats), bool)
    hit[track.events[members] // period] = True
    score = _score_beats(track, beats, hit, track.seen[beats].astype(np.float64), 1.0)
    if track.origin is not None and (track.origin + phase + 1) % period <= 2:
        # Programs stall where `step % period == 0`, so these three phases get half of the prior.
        score += log(max(period / 6, 1))
    return Fit(score, period, members, 0.0, phase)


def fit_loose(track: Track, guess: float) -> Fit | None:
    events = track.events
    period, phase = _strongest_wave(events, guess)
    for reach in (0.3, 0.25, 0.25):
        members, index, miss = _nearest_to_beats(events, period, phase)
        close = miss <= min(reach * period, 4 * np.quantile(miss, 0.4)) + 0.5
        if close.sum() < MIN_LOOSE_HITS:
            return None
        period, phase = fit_line(index[close], events[members[close]])
        if period < 2:
            return None
    phase = (phase + 0.5) % period - 0.5
    members, index, miss = _nearest_to_beats(events, period, phase)
    beats = phase + period * np.arange(-1, len(track.seen) / period + 1)
    fits = []
    for tolerance in list_tolerances(period, 0.6):
        close = miss <= tolerance
        if close.sum() >= MIN_LOOSE_HITS:
            hit = np.zeros(len(beats), bool)
            hit[index[close] + 1] = True
            cells = track.count_seen(beats - tolerance, beats + tolerance).astype(np.float64)
            width = max(float(cells[cells > 0].mean()), 1.01)
            score = _score_beats(track, beats, hit, np.minimum(cells / width, 1), width)
            fits.append(Fit(score, period, members[close], tolerance, phase))
    return best_of(fits)


def prefer_full_grid(track: Track, fit: Fit) -> Fit:
    """Periods of 10 and 15 look like one of 5 with missing beats, but the misses keep a pattern."""
    if fit.phase is None or fit.score <= 0:
        return fit
    beats = np.rint(np.arange(fit.phase, len(track.seen) - 0.5, fit.period)).astype(np.int64)
    index = np.rint((track.events[fit.members] - fit.phase) / fit.period).astype(np.int64)
    counted = np.union1d(np.flatnonzero(track.seen[beats]), index)
    best, least = fit, log(100)
    for times in range(2, 14) if len(index) < 0.9 * len(counted) else ():
        hits = np.bincount(index % times, minlength=times)
        slots = np.bincount(counted % times, minlength=times)
        turn = int(np.argmax(hits / np.maximum(slots, 1)))
        if hits[turn] < max(MIN_HITS, 0.9 * slots[turn]):
            continue
        score = score_hits(hits[turn], slots[turn], 1, len(index), len(counted)) - 2 * log(times)
        if score > least:
            least = score
            best = replace(
                fit,
                score=fit.score * hits[turn] / len(index),
                period=fit.period * times,
                members=fit.members[index % times == turn],
                phase=fit.phase + turn * fit.period,
            )
    return best


def best_of(fits: list[Fit] | list[Fit | None]) -> Fit | None:
    return max((fit for fit in fits if fit), key=lambda fit: fit.score, default=None)


def fit_line(x: Ints | Floats, y: Ints | Floats) -> tuple[float, float]:
    """Slope and intercept."""
    centred = x - x.mean()
    slope = float(np.sum(centred * (y - y.mean())) / np.sum(centred**2))
    return slope, float(y.mean() - slope * x.mean())


def nearest(events: Ints, targets: Floats) -> Ints:
    """The index of the event nearest to each target."""
    return np.searchsorted((events[1:] + events[:-1]) / 2, targets).astype(np.int64)


def list_tolerances(period: float, least: float) -> list[float]:
    shares = (0.015, 0.04, 0.08, 0.12, 0.18, 0.24, 0.3)
    wider = {round(share * period) + 0.3 for share in shares if share * period >= 0.8}
    return [least, *sorted(each for each in wider if each < 0.33 * period)]


def _score_beats(
    track: Track, beats: Ints | Floats, hit: Bools, seen: Floats, width: float
) -> float:
    """The better of two readings: the beats fill the run, or only from first hit to last."""
    hits, events = int(hit.sum()), len(track.events)
    seen = np.where(hit, 1.0, seen)
    count = int(np.count_nonzero(seen))
    cost = search_cost(
        hits, max(count, round(len(beats) * 0.7) - 2), width, events, len(track.seen)
    )
    score = -np.inf
    # Events that all lie on one exact grid are better told by it than by some multiple of it.
    confined = width == 1 and hits >= max(MIN_PART_HITS, 0.7 * events)
    if hits >= MIN_HIT_RATE / (3 if confined else 1) * seen.sum() and (
        hits > MIN_HITS or hits == count
    ):
        score = score_hits(hits, count, width, events, track.cells) - cost
    first, last = np.flatnonzero(hit)[[0, -1]]
    inside = seen[first : last + 1]
    if hits >= max(MIN_PART_HITS, 0.7 * inside.sum()) and inside.sum() < 0.8 * seen.sum():
        count = int(np.count_nonzero(inside))
        ends = beats[first] - width / 2, beats[last] + width / 2
        score = max(score, score_part(track, hits, count, width, *ends))
    return float(score)


def score_part(
    track: Track, hits: int, beats: int, width: float, first: float, last: float
) -> float:
    """Judged by the events of its own stretch, so that a noisy patch is not taken for a rhythm."""
    low, high = np.searchsorted(track.events, [first - 1, last + 1])
    events = max(int(high - low), hits)
    cells = int(track.count_seen(np.array([first - 1]), np.array([last + 1]))[0])
    length = last - first + 1
    places = 1 + (len(track.events) - events) * len(track.seen) / length
    cost = search_cost(hits, beats, width, events, length) + log(places * beats)
    return score_hits(hits, beats, width, events, cells) - cost


def _strongest_wave(events: Ints, guess: float) -> tuple[float, float]:
    """The period within a fifth of `guess` at which the events line up best, and its phase."""
    cell = max(guess / 6, 1.0)
    counts = np.bincount(((events - events[0]) / cell).astype(np.int64))
    size = fft.next_fast_len(max(4 * len(counts), 512), real=True)
    low, high = (int(size * cell / (guess * factor)) for factor in (1.2, 1 / 1.2))
    power = np.abs(fft.rfft(counts.astype(np.float32), size)[low : high + 2])
    period = size * cell / max(low + int(power.argmax()), 1)
    angle = np.angle(np.exp(2j * np.pi * events / period).sum())
    return period, float(angle * period / (2 * np.pi))


def _nearest_to_beats(events: Ints, period: float, phase: float) -> tuple[Ints, Ints, Floats]:
    """For each beat with events about it: the nearest one, the beat's index, and the distance."""
    index = np.rint((events - phase) / period).astype(np.int64)
    index = index[np.concatenate([[True], np.diff(index) > 0])]
    members = nearest(events, phase + index * period)
    return members, index, np.abs(events[members] - phase - index * period)
