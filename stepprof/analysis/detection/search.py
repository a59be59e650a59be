"""The best period of a set of events: guess from the distances between them, then fit."""

import numpy as np

from stepprof.analysis.detection import fits
from stepprof.analysis.detection.chains import fit_chains
from stepprof.analysis.detection.fits import Fit, Track
from stepprof.recording.model import Floats, Ints

NEIGHBOURS = 24  # how many other events may lie between two beats
MOST_PAIRS = 200_000
EXACT_GUESSES = 5
LOOSE_GUESSES = 3
CONVINCING = 7.0  # a score


def find_best_fit(track: Track, exact_only: bool = False) -> Fit | None:
    if len(track.events) < fits.MIN_HITS:
        return None
    gaps, counts = np.unique(np.diff(track.events), return_counts=True)
    usual = fits.fit_exact(track, max(int(gaps[counts.argmax()]), 2))
    if usual and len(usual.members) >= 0.9 * len(track.events) and usual.score > 0:
        return fits.prefer_full_grid(track, usual)
    exact, loose = _guess_periods(track)
    found = [usual, *(fits.fit_exact(track, period) for period in exact)]
    if not exact_only and len(track.events) >= fits.MIN_LOOSE_HITS:
        found += [fit(track, guess) for guess in loose for fit in (fits.fit_loose, fit_chains)]
    candidates = [fits.prefer_full_grid(track, fit) for fit in found if fit]
    best = fits.best_of(candidates)
    grid = fits.best_of([fit for fit in candidates if fit.phase is not None])
    # A few chains can outscore a jittered grid, but the grid gives the period more precisely.
    if best and grid and best.phase is None and len(grid.members) >= len(best.members):
        as_sharp = best.tolerance > 0 or grid.tolerance < 1
        return grid if as_sharp and grid.score > max(0.6 * best.score, CONVINCING) else best
    return best


def _guess_periods(track: Track) -> tuple[list[int], list[float]]:
    """Distances between events that are commoner than chance: exactly, and give or take."""
    events, length = track.events, len(track.seen)
    anchors = min(len(events), MOST_PAIRS // NEIGHBOURS)
    lags = range(1, min(NEIGHBOURS + 1, len(events)))
    distances = np.concatenate([(events[lag:] - events[:-lag])[:anchors] for lag in lags])
    distances = np.sort(distances[(distances >= 2) & (distances <= length / 2)])
    if len(distances) < 2:
        return [], []
    # Chance gives any large set a few guesses, which cost time and never pass the test.
    least = min(len(events) / 10, 4 + len(events) / 100, 9)
    share = anchors / len(events)
    visible = min(1.5 * track.cells / length, 1)

    def surprise(periods: Floats, counts: Ints, widths: Floats | float) -> Floats:
        expected = anchors * (len(events) - 1) / length * widths * (1 - periods / length)
        # One rhythm gives one pair a beat. The cap ranks a period above its multiples.
        beats = share * (length / periods - 1) * visible**2
        extra = np.clip(counts - expected, 0, beats)
        value = (expected + extra) * np.log1p(extra / expected) - extra
        # An exact period may fill a small part of the run; a loose one has to do more.
        needed = np.where(widths == 1, np.minimum(0.12 * beats, 8 + 0.02 * beats), 0.15 * beats)
        telling = (counts >= 2) & (extra >= needed) & (expected <= 0.8 * anchors)
        return np.where(telling, value, 0)

    values, counts = np.unique(distances, return_counts=True)
    scores = surprise(values.astype(np.float64), counts, 1.0)
    exact = [
        int(values[at]) for at in np.argsort(-scores)[:EXACT_GUESSES] if scores[at] > least / 2
    ]
    common = values[np.argsort(-counts)[:EXACT_GUESSES]]
    exact += [each for each in {*np.gcd.accumulate(common).tolist()} - {*exact} if each > 1]

    periods = distances[0] * 1.015 ** np.arange(np.log(values[-1] / values[0]) / np.log(1.015) + 1)
    reach = np.maximum(periods * np.array([[0.0], [0.015], [0.1], [0.2]]), 0.99)
    low, high = np.ceil(periods - reach), np.floor(periods + reach)
    inside = np.searchsorted(distances, high, "right") - np.searchsorted(distances, low)
    scores = surprise(periods, inside, np.maximum(high - low + 1, 2)).max(axis=0)
    loose: list[float] = []
    while len(loose) < LOOSE_GUESSES and scores.max() > least:
        loose.append(float(periods[scores.argmax()]))
        scores[np.abs(np.log(periods / loose[-1])) < 0.15] = 0
    return exact, loose
