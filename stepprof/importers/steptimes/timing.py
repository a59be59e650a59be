"""Step times from a logged duration, from a clock, or from whichever of the two tells more."""

from dataclasses import dataclass

import numpy as np

from stepprof.importers.steptimes.fields import Timer
from stepprof.importers.steptimes.names import split_words
from stepprof.recording.model import Bools, Floats

UNIT_NAMES = {
    1.0: "seconds",
    1e-3: "milliseconds",
    1e-6: "microseconds",
    1e-9: "nanoseconds",
    60.0: "minutes",
    3600.0: "hours",
    86400.0: "days",
}
COARSE_TICKS = 8  # an interval of fewer ticks is mostly rounding
AVERAGED_TICKS = 30
AGREEMENT = 1.25  # a field and a clock that differ by less measure the same thing
HIDDEN_STALL = 0.5  # of a usual interval


@dataclass
class Intervals:
    """From the row before to each row. Both are NaN where a run starts."""

    steps: Floats
    seconds: Floats
    tick: float

    @property
    def per_step(self) -> Floats:
        return self.seconds / self.steps

    @property
    def usual_seconds(self) -> float:
        """The median, or a trimmed mean where rounding would make the median 0."""
        known = np.sort(self.seconds[~np.isnan(self.seconds)])
        median = float(np.median(known))
        if median >= COARSE_TICKS * self.tick:
            return median
        return float(np.minimum(known, median + self.tick).mean())

    @property
    def is_uneven(self) -> bool:
        _, counts = np.unique(self.steps[~np.isnan(self.steps)], return_counts=True)
        return bool(counts.max() < 0.6 * counts.sum())

    @property
    def is_coarse(self) -> bool:
        return self.usual_seconds < COARSE_TICKS * self.tick


def measure_intervals(clock: Timer, strides: Floats) -> Intervals | None:
    seconds = np.diff(clock.seconds, prepend=np.nan)
    if "start" in split_words(clock.column.name) and "since" not in clock.column.name.lower():
        seconds, strides = np.roll(seconds, -1), np.roll(strides, -1)
    usable = (seconds >= 0) & (strides > 0)
    if not (seconds[usable] > 0).any():
        return None
    steps, seconds = np.where(usable, [strides, seconds], np.nan)
    return Intervals(steps, seconds, clock.tick)


def fit_to_clock(duration: Timer, intervals: Intervals) -> tuple[float, bool] | None:
    """The unit in which the field agrees with the clock, and whether it sums a row's steps."""
    known = ~np.isnan(intervals.seconds) & (duration.seconds > 0)
    if not known.any():
        return None
    logged = float(np.median(duration.seconds[known])) / (duration.unit or 1.0)
    stride = float(np.median(intervals.steps[known]))
    units = [duration.unit] if duration.unit else [1.0, 1e-3, 1e-6, 1e-9]
    for is_sum in (False, True):
        for unit in units:
            ratio = intervals.usual_seconds / (logged * unit * (1 if is_sum else stride))
            if (0.8 if is_sum else 0.5) < ratio < (AGREEMENT if is_sum else 5):
                return unit, is_sum
    return None


def covers_rows(duration: Timer, intervals: Intervals) -> bool:
    """Whether the field accounts for the usual time from one row to the next."""
    fit = fit_to_clock(duration, intervals)
    logged = np.nanmedian(duration._replace(unit=fit[0]).seconds) if fit else 0.0
    return bool(intervals.usual_seconds < 1.75 * logged)


def clock_shows_more(logged: Floats, intervals: Intervals, *, is_smoothed: bool) -> bool:
    """Whether the clock holds time that the field leaves out or smooths away."""
    known = ~np.isnan(intervals.seconds) & ~np.isnan(logged)
    if not known.any():
        return False
    # A timestamp may be taken at either end of its step.
    longer = np.fmax(logged, np.append(np.nan, logged[:-1]))
    missed = (intervals.seconds - longer * intervals.steps)[known]
    usual = intervals.usual_seconds
    if usual > AGREEMENT * np.median((logged * intervals.steps)[known]) + intervals.tick / 10:
        return True
    # A long average has risen to take the stalls in, so less of each is missed.
    least = HIDDEN_STALL / (3 if is_smoothed else 1)
    stalls = missed[missed > least * usual + 1.5 * intervals.tick]
    # Logging itself jitters, so a few late lines in a long run prove nothing.
    return bool(stalls.sum() > 0.01 * intervals.seconds[known].sum() or (stalls > 3 * usual).any())


def is_interval_mean(logged: Floats, intervals: Intervals) -> bool:
    """A sample of one step, times the stride, would now and then exceed the whole interval."""
    claimed = logged * intervals.steps
    return not (claimed > AGREEMENT * intervals.seconds + intervals.tick).any()


def exceeds_clock(per_step: Floats, intervals: Intervals) -> bool:
    """As it does where stalls are added to an average that already holds them."""
    allowed = 1.03 * np.nansum(intervals.seconds) + 2 * intervals.tick
    return bool(np.nansum(per_step * intervals.steps) > allowed)


def looks_smoothed(values: Floats) -> bool:
    """Raw times go up and straight back down, so their changes correlate at about -0.5."""
    values = values[~np.isnan(values)][5:]
    changes = np.diff(values)
    if np.count_nonzero(changes) < 30:
        return False
    if (values[1:-1] > 2 * np.maximum(values[:-2], values[2:])).any():
        return False  # an average would not fall back at once
    limit = np.quantile(np.abs(changes[changes != 0]), 0.9)
    changes = np.clip(changes / limit, -1, 1)
    return bool(changes[1:] @ changes[:-1] > -0.2 * (changes @ changes))


def undo_rounding(intervals: Intervals, fine: Floats | None) -> Floats:
    """Step times from a clock too coarse for one row: stalls as measured, the rest averaged.

    Otherwise steps of 1.3 s on a clock of whole seconds would read as 1, 1, 2: a false period.
    `fine` is a better figure for the rows that did not stall, where the log has one.
    """
    known = ~np.isnan(intervals.seconds)
    seconds, steps = intervals.seconds[known], intervals.steps[known]
    reach = int(AVERAGED_TICKS * intervals.tick / max(intervals.usual_seconds, 1e-9) / 2) + 1
    stalled = seconds > 3 * intervals.usual_seconds * steps / np.median(steps) + intervals.tick
    for _ in range(2):
        local = _nearby_sum(seconds, ~stalled, reach) / np.maximum(
            _nearby_sum(steps, ~stalled, reach), 1
        )
        stalled = seconds > 1.1 * local * steps + intervals.tick
    if fine is not None:
        local = np.where(np.isnan(fine[known]), local, fine[known])
        stalled &= seconds > local * steps + intervals.tick
    result = intervals.per_step
    result[known] = np.where(stalled, seconds / steps, local)
    return result


def _nearby_sum(values: Floats, counted: Bools, reach: int) -> Floats:
    sums = np.append(0.0, np.cumsum(values * counted))
    # The window keeps its full width at both ends.
    low = np.clip(np.arange(len(values)) - reach, 0, max(len(values) - 2 * reach - 1, 0))
    return np.asarray(sums[np.minimum(low + 2 * reach + 1, len(values))] - sums[low])


def describe(timer: Timer) -> str:
    column = timer.column
    name = "the values" if column.name in ("unnamed", "column 1") else f'"{column.name}"'
    if column.name == "timestamp":
        return "the timestamps"
    if column.covers > 1:
        name += f" over {column.covers}"
    if column.in_seconds:
        return name if column.dated else f"{name}, in the units written there"
    if timer.sense.form == "rate":
        return f"{name}, in steps a second"
    return f"{name}, in {UNIT_NAMES[timer.unit or 1.0]}"
