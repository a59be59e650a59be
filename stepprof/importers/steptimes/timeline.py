"""A Timeline from the Sheet of one process."""

from typing import NamedTuple

import numpy as np

from stepprof.errors import NoStepsError, StepprofError
from stepprof.importers.steptimes import timing
from stepprof.importers.steptimes.fields import (
    Timer,
    Timers,
    find_counter,
    find_timers,
    with_role,
)
from stepprof.importers.steptimes.names import meaning, other_work
from stepprof.importers.steptimes.rows import count_through_epochs, drop_repeats, tidy, usual_stride
from stepprof.importers.steptimes.shapes import BAR
from stepprof.importers.steptimes.sheet import Column, Options, Sheet, counted, shorten
from stepprof.importers.steptimes.timing import Intervals, describe
from stepprof.recording.model import Bools, Event, Floats, Timeline

LONGEST_STEP_S = 1e7
RESTART_GAP = 5  # usual intervals
USUAL_BATCH = 32  # divides most batch sizes, and few logging intervals


class Times(NamedTuple):
    seconds: Floats  # of one step; NaN where a row gives none
    are_means: bool  # of all the steps since the row before
    source: str
    field_unit: float | None = None  # of the logged duration, which a data time shares


def build_timeline(sheet: Sheet, options: Options) -> Timeline:
    sheet = _timed_rows(tidy(sheet, options), options)
    counter = find_counter(sheet, options)
    timers = find_timers(sheet, counter, options)
    steps = counter.values if counter else np.arange(len(sheet), dtype=float)
    steps, strides = count_through_epochs(sheet, steps)
    intervals = timing.measure_intervals(timers.clock, strides) if timers.clock else None
    unnumbered = timers.duration if counter is None else None
    if intervals and unnumbered and not timing.covers_rows(unnumbered, intervals):
        sheet.notes.append(
            f"By the clock, rows are {intervals.usual_seconds:.3g} s apart, so not every step may "
            "be logged."
        )
        intervals = None
    if intervals:
        _leave_out_restarts(sheet, intervals)
    times = _choose_times(timers, intervals, usual_stride(steps), sheet.notes)
    kept = ~np.isnan(times.seconds)
    _check(times, kept, sheet)
    if intervals and timers.duration is None:
        strides = intervals.steps
    strides = np.where(strides > 0, strides, 1 if not times.are_means else usual_stride(steps))
    duration_s = times.seconds[kept]
    spans = strides[kept].astype(np.int64) if times.are_means else None
    timeline = Timeline(
        numbers=steps[kept].astype(np.int64),
        start_s=_start_times(times, strides, timers.clock)[kept],
        duration_s=duration_s,
        spans=spans if spans is not None and (spans > 1).any() else None,
        step_source=times.source,
    )
    timeline.phases = _phases(sheet.take(kept), timeline, times)
    timeline.events = _events(sheet, kept, timeline)
    sheet.notes.insert(0, f"Step times: {times.source}.")
    sheet.notes.extend(_numbering_notes(steps, timeline, counter))
    return timeline


def _timed_rows(sheet: Sheet, options: Options) -> Sheet:
    """The rows that hold a time, once each."""
    if not len(sheet):
        raise NoStepsError("holds no steps: it has a header and no rows.")
    counter = find_counter(sheet, options)
    timers = find_timers(sheet, counter, options)
    timer = timers.duration or timers.clock
    assert timer is not None
    timed = ~np.isnan(timer.seconds)
    # A row that only holds an evaluation's results lacks nothing.
    lacking = ~timed & ~np.isin(sheet.lines, [mark.line for mark in sheet.marks])
    if lacking.any():
        sheet.notes.append(
            f'Left out {counted(int(lacking.sum()), "row")} with no "{timer.column.name}", '
            f"first line {sheet.lines[lacking][0]}."
        )
    if not timed.any():
        raise NoStepsError(f'holds no steps: "{timer.column.name}" has no numbers.')
    sheet = sheet.take(timed)
    if counter is None:
        return sheet
    return sheet.take(drop_repeats(sheet, counter.values[timed], is_bar=counter.name == BAR))


def _leave_out_restarts(sheet: Sheet, intervals: Intervals) -> None:
    """A job that was stopped and resumed did not spend that time on a step."""
    rows = np.searchsorted(sheet.lines, [m.line for m in sheet.marks if m.kind == "restart"])
    rows = np.unique(rows[rows < len(sheet)])
    rows = rows[intervals.seconds[rows] > RESTART_GAP * intervals.usual_seconds + intervals.tick]
    if len(rows):
        intervals.seconds[rows] = intervals.steps[rows] = np.nan
        sheet.notes.append(f"Left out {counted(len(rows), 'pause')} where the run was resumed.")


def _choose_times(
    timers: Timers, intervals: Intervals | None, stride: float, notes: list[str]
) -> Times:
    duration, clock = timers.duration, timers.clock
    if clock is None or intervals is None:
        if duration is None:
            raise NoStepsError("holds no steps: a clock needs two rows with different times.")
        return _from_field(duration, None, notes)
    if duration is None:
        return _from_clock(clock, intervals, None, notes)
    fit = timing.fit_to_clock(duration, intervals)
    if fit is None and timers.forced:
        return _from_field(duration, None, notes)
    if fit is None:
        notes.append(f'"{duration.column.name}" does not match the clock, so it was not used.')
        return _from_clock(clock, intervals, None, notes)
    duration = duration._replace(unit=fit[0])
    logged = duration.seconds
    if fit[1]:
        logged = logged / np.where(intervals.steps > 0, intervals.steps, stride)
    is_smoothed = _is_smoothed(duration)
    if timers.forced or not timing.clock_shows_more(logged, intervals, is_smoothed=is_smoothed):
        if fit[1]:
            return Times(logged, True, f"{describe(duration)}, over the steps of each row")
        return _from_field(duration, intervals, notes)
    if intervals.is_uneven and not is_smoothed:
        # Between rows sampled at random, the clock cannot say which step was slow.
        notes.append(
            f'The clock shows time that "{duration.column.name}" leaves out; '
            f'--column "{clock.column.name}" uses the clock instead.'
        )
        return _from_field(duration, None, notes)
    notes.append(f'The clock shows time that "{duration.column.name}" leaves out or smooths away.')
    is_exact = stride == 1 and not is_smoothed
    is_whole = intervals.usual_seconds < timing.AGREEMENT * np.nanmedian(logged)
    times = _from_clock(clock, intervals, logged if is_exact and is_whole else None, notes)
    if is_exact:  # a clock cannot time the first step of a run
        times = times._replace(seconds=np.where(np.isnan(times.seconds), logged, times.seconds))
    return times._replace(field_unit=duration.unit)


def _from_field(duration: Timer, intervals: Intervals | None, notes: list[str]) -> Times:
    name = "The time" if duration.column.name == "unnamed" else f'"{duration.column.name}"'
    if duration.unit is None:
        notes.append("No unit is given, so seconds were assumed; --unit changes that.")
    if (intervals is None or intervals.is_coarse) and _is_smoothed(duration):
        notes.append(f"{name} may be an average, and an average hides or spreads out slow steps.")
    are_means = duration.sense.mean
    if intervals is not None:
        are_means = timing.is_interval_mean(duration.seconds, intervals)
    return Times(duration.seconds, are_means, describe(duration), duration.unit)


def _from_clock(clock: Timer, intervals: Intervals, fine: Floats | None, notes: list[str]) -> Times:
    if clock.unit is None:
        notes.append("No unit is given, so seconds were assumed; --unit changes that.")
    seconds = intervals.per_step
    if intervals.is_coarse:
        seconds = timing.undo_rounding(intervals, fine)
        if fine is not None and timing.exceeds_clock(seconds, intervals):
            fine, seconds = None, timing.undo_rounding(intervals, None)
        if fine is None:
            notes.append(
                f"The clock ticks only every {intervals.tick:g} s, so steps are averaged with "
                "their neighbours and only longer stalls stand out."
            )
    kind = "" if clock.column.dated else "a running total, "
    return Times(seconds, True, f"differences of {kind}{describe(clock)}")


def _is_smoothed(timer: Timer) -> bool:
    if timer.column.unsmoothed:
        return False
    by_name = timer.sense.mean and timer.sense.score < 4  # "avg" or a rate, but not "ms/batch"
    return by_name or timing.looks_smoothed(timer.seconds)


def _check(times: Times, kept: Bools, sheet: Sheet) -> None:
    wrong = (times.seconds < 0) | (times.seconds > LONGEST_STEP_S)
    if wrong.any():
        raise StepprofError(
            f"line {sheet.lines[wrong][0]}: a step cannot take {times.seconds[wrong][0]:g} s. "
            "Correct it, or check --column and --unit."
        )
    if not (times.seconds[kept] > 0).any():
        raise NoStepsError(f"has only zeros in {times.source}. Name another field with --column.")


def _start_times(times: Times, strides: Floats, clock: Timer | None) -> Floats:
    seconds = np.nan_to_num(times.seconds)
    covered = seconds * strides if times.are_means else seconds
    # The steps between two samples were most likely ordinary ones.
    gaps = covered if times.are_means else seconds + (strides - 1) * np.nanmedian(times.seconds)
    if clock is not None:
        measured = np.diff(clock.seconds, prepend=np.nan)
        if np.nanmedian(np.append(measured, 0)) >= timing.COARSE_TICKS * clock.tick:
            gaps = np.where(measured > 0, measured, gaps)
    starts = np.maximum.accumulate(np.cumsum(gaps) - covered)
    return np.asarray(starts - starts[~np.isnan(times.seconds)][0])


def _phases(sheet: Sheet, timeline: Timeline, times: Times) -> dict[str, Floats]:
    """Only where the data time and the step time are both of the same single step."""
    for column in with_role(sheet, "data")[:1]:
        sense = meaning(column.name, column.in_seconds)
        unit = 1.0 if column.in_seconds else sense.unit or times.field_unit or 1.0
        data = column.values * unit
        every_step = usual_stride(timeline.numbers.astype(float)) == 1 and not sense.mean
        smoothed = timing.looks_smoothed(data) or timing.looks_smoothed(timeline.duration_s)
        is_raw = column.unsmoothed or (every_step and not smoothed)
        fits = (data >= 0).all() and (data <= 1.05 * timeline.duration_s + 1e-3).mean() > 0.98
        of_one_step = every_step or not times.source.startswith("differences")
        if is_raw and fits and of_one_step and not column.problem:
            data = np.minimum(data, timeline.duration_s)
            return {"data": data, "other": timeline.duration_s - data}
    return {}


def _events(sheet: Sheet, kept: Bools, timeline: Timeline) -> list[Event]:
    """One event of each kind for each row whose interval holds such lines."""
    rows = np.cumsum(kept) - 1
    places = np.searchsorted(sheet.lines, [mark.line for mark in sheet.marks]).tolist()
    events: dict[tuple[int, str], Event] = {}
    for place, mark in zip(places, sheet.marks, strict=True):
        # What comes before the first step is configuration.
        if mark.kind == "restart" or place == len(sheet) or not kept[place]:
            continue
        if place == 0 and mark.line != sheet.lines[0]:
            continue
        row = int(rows[place])
        # The word may be far down a long line, in a path; a later line then makes a better quote.
        known = events.get((row, mark.kind))
        if known is None or (known.detail.endswith("...") and not other_work(known.detail)):
            start_s = float(timeline.start_s[row])
            events[row, mark.kind] = Event(row, mark.kind, start_s, detail=shorten(mark.text))
    return sorted(events.values())


def _numbering_notes(steps: Floats, timeline: Timeline, counter: Column | None) -> list[str]:
    if counter is None:
        return ["No step numbers were found, so the rows are numbered from 0."]
    notes = []
    if (stride := usual_stride(steps)) > 1:
        each = "one step's time" if timeline.spans is None else "the mean of its steps"
        notes.append(f"There is a row about every {stride:g} steps, read as {each}.")
        if timeline.spans is None:
            notes.append("Counts, totals and shares cover only the logged steps.")
        if counter.name == BAR and stride % USUAL_BATCH == 0:
            notes.append("If that count is of samples, a step in this report is one sample.")
    if restarts := int((np.diff(steps) <= 0).sum()):
        notes.append(f"Step numbers start again {counted(restarts, 'time')}, read as new runs.")
    return notes
