"""Events that follow each other by about one period, while the phase wanders or starts again."""

from math import log

import numpy as np

from stepprof.analysis.detection.chance import score_hits, search_cost
from stepprof.analysis.detection.fits import (
    MIN_LOOSE_HITS,
    MIN_PART_HITS,
    Fit,
    Track,
    best_of,
    list_tolerances,
    nearest,
    score_part,
)
from stepprof.recording.model import Ints

MOST_EVENTS_IN_WINDOW = 0.7  # by chance; with more, a chain can be found at any period


def fit_chains(track: Track, guess: float) -> Fit | None:
    events = track.events
    first, second = _link(events, guess, max(0.25 * guess, 0.5))
    if len(first) < MIN_LOOSE_HITS:
        return None
    gaps = events[second] - events[first]
    usual = float(np.median(gaps))
    fits = [_score_chains(track, first, second, round(usual), 0.0)]
    first, second = _link(events, float(gaps.mean()), max(0.3 * usual, 1))
    gaps = events[second] - events[first]
    for tolerance in list_tolerances(usual, 1.0):
        close = gaps[np.abs(gaps - usual) <= tolerance]
        if len(close) >= MIN_LOOSE_HITS:
            fits.append(_score_chains(track, first, second, float(close.mean()), tolerance + 0.4))
    return best_of(fits)


def _link(events: Ints, period: float, tolerance: float) -> tuple[Ints, Ints]:
    """Pairs of events about a period apart, of which each is the other's best match."""
    after, before = (nearest(events, events.astype(np.float64) + by) for by in (period, -period))
    mutual = before[after] == np.arange(len(events))
    first = np.flatnonzero(mutual & (np.abs(events[after] - events - period) <= tolerance))
    return first, after[first]


def _score_chains(
    track: Track, first: Ints, second: Ints, period: float, tolerance: float
) -> Fit | None:
    events = track.events
    keep = np.abs(events[second] - events[first] - period) <= tolerance
    first, second = _keep_longest_chains(first[keep], second[keep], len(events))
    if len(first) < MIN_LOOSE_HITS or period < 2:
        return None
    members = np.flatnonzero(np.bincount(np.concatenate([first, second])))
    start, stop = events[members[[0, -1]]]
    beats = round((stop - start) / period) + 1
    width = max(2 * tolerance, 1.0)
    density = np.mean(second - first) / period  # where the chains are, which may be a noisy patch
    if len(members) < 0.55 * beats or width * density > MOST_EVENTS_IN_WINDOW:
        return None
    hits, chains = min(len(members), beats), len(members) - len(first)
    length = len(track.seen)
    if stop - start + 4 * period >= 0.9 * length:
        beats = max(beats, int(length / period))
        cells = min(track.cells, round(1.25 * len(events) / density))
        score = score_hits(hits, beats, width, len(events), cells)
        score -= search_cost(hits, beats, width, len(events), length)
    elif hits >= MIN_PART_HITS:
        score = score_part(track, hits, beats, width, start, stop)
    else:
        return None
    score -= (chains - 1) * log(2 * period / width) + log(5)  # each chain may start anywhere
    mean_gap = float(np.mean(events[second] - events[first]))
    return Fit(score, mean_gap, members, tolerance)


def _keep_longest_chains(first: Ints, second: Ints, events: int) -> tuple[Ints, Ints]:
    """Drop lone pairs, and of chains that run side by side all but the longest."""
    head = np.arange(events)
    head[second] = first
    while not np.array_equal(further := head[head], head):
        head = further
    chain = head[first]
    length = np.bincount(chain, minlength=events)
    while True:
        keep = length[chain] >= 2
        first, second, chain = first[keep], second[keep], chain[keep]
        overlaps = np.flatnonzero(first[1:] < second[:-1])
        if len(overlaps) == 0:
            return first, second
        one, other = chain[overlaps], chain[overlaps + 1]
        length[np.where(length[one] < length[other], one, other)] = 0
