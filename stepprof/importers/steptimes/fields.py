"""Which columns of a Sheet count the steps and time them, judged by both names and values."""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from stepprof.errors import NoStepsError, StepprofError
from stepprof.importers.steptimes.formats import COUNT, Mean
from stepprof.importers.steptimes.names import (
    SECONDS_PER,
    TOTAL,
    Meaning,
    meaning,
    same_name,
    split_words,
    without_run,
)
from stepprof.importers.steptimes.sheet import Column, Options, Sheet, listed
from stepprof.recording.model import Floats

UNIX_SECONDS = (8e8, 5e9)  # 1995 to 2128
SPREADSHEET_DAYS = (35_000, 80_000)
LARGEST_STEP = 2.0**53
MOST_SUMMARIES = 3  # a field that no more rows have is about whole runs


class Timer(NamedTuple):
    column: Column
    sense: Meaning
    unit: float | None  # seconds for each unit of the values; None where nothing says

    @property
    def seconds(self) -> Floats:
        values = self.column.values
        if self.sense.form == "rate" and not self.column.in_seconds:
            return 1 / np.where(values > 0, values, np.nan)
        return values * (self.unit or 1.0)

    @property
    def tick(self) -> float:
        """The resolution of a clock, or 0 if it is finer than a millisecond."""
        seconds = self.seconds
        changes = np.diff(seconds[~np.isnan(seconds)])
        units = (1.0, self.column.written_in, self.unit or 1.0)  # "12.34 min" ticks every 0.6 s
        for tick in sorted({unit / 10**place for unit in units for place in range(7)})[::-1]:
            if tick >= 1e-3 and (np.abs(changes - tick * np.round(changes / tick)) < 2e-6).all():
                return float(tick)
        return 0.0


class Timers(NamedTuple):
    duration: Timer | None
    clock: Timer | None  # timestamps, or a cumulative time
    forced: bool  # the user chose


def with_role(sheet: Sheet, role: str) -> list[Column]:
    """The columns of that role that hold anything, likeliest first."""
    found = [
        column
        for column in sheet.columns
        if meaning(column.name, column.in_seconds).role == role
        and not np.isnan(column.values).all()
    ]
    return sorted(found, key=lambda column: -meaning(column.name, column.in_seconds).score)


def known_as(sheet: Sheet, pattern: str) -> list[Column]:
    """The columns that the sheet's format names so, if they hold anything."""
    named = [each for each in sheet.columns if re.fullmatch(pattern, without_run(each.name))]
    return [each for each in named if pattern and len(_known(each))]


def find_counter(sheet: Sheet, options: Options) -> Column | None:
    unnamed = [
        column
        for column in sheet.columns
        if column.name in (COUNT, "") or (_is_unnamed(column) and len(sheet.columns) > 1)
    ]
    for column in known_as(sheet, sheet.format.step) + with_role(sheet, "step") + unnamed:
        values = _known(column)
        changes = np.diff(values)
        if column.in_seconds or len(values) < len(sheet) / 2 or _is_chosen(column, options):
            continue
        if (values != np.round(values)).any() or (np.abs(values) > LARGEST_STEP).any():
            continue
        if _is_unnamed(column) and (_unix_unit(values) or (changes > 0).sum() < 0.8 * len(changes)):
            continue
        if len(values) == 1 or changes.any() or np.array_equal(values, sheet.values(TOTAL)):
            return column
    return None


def find_timers(sheet: Sheet, counter: Column | None, options: Options) -> Timers:
    others = [column for column in sheet.columns if column is not counter]
    timers = [
        _timer(column, counter)
        for column in others
        if column.dated or meaning(column.name, column.in_seconds).role == "time"
        if not np.isnan(column.values).all() and not _is_summary(column)
    ]
    timers = [each for each in timers if each.sense.form == "clock" or not _counts(each.column)]
    timers += [_timer(c, counter) for c in others if _is_unnamed(c) and _unix_unit(_known(c))]
    clocks = [
        each for each in timers if each.sense.form == "clock" and _rises(each.column, counter)
    ]
    named = [each.name for each in known_as(sheet, sheet.format.clock)]
    clock = max(clocks, key=lambda each: _clock_fitness(each, named), default=None)
    chosen = _chosen_column(sheet, others, options, bool(timers))
    if chosen is not None:
        timer = _checked(_with_unit(_timer(chosen, counter), options))
        if timer.sense.form == "clock":
            return Timers(None, timer, forced=True)
        return Timers(timer, clock, forced=True)
    if len(known := known_as(sheet, sheet.format.time)) == 1:
        sense = Meaning("time", form="duration", mean=sheet.format.mean)
        timer = Timer(known[0], sense, 1.0 if known[0].in_seconds else sheet.format.unit)
        return Timers(_checked(_with_unit(timer, options)), clock, forced=False)
    if sheet.format.name and not sheet.format.time and clock is not None:
        return Timers(None, _checked(_with_unit(clock, options)), forced=False)
    durations = _without_parts([t for t in timers if t.sense.form != "clock"], sheet)
    duration = _best_duration(durations, has_clock=bool(clock))
    duration = duration or _end_minus_start(clocks)
    if duration is not None:
        if clock is not None and clock.unit is None and duration.unit is None:
            clock = _with_unit(clock, options)
        return Timers(_checked(_with_unit(duration, options)), clock, forced=False)
    if clock is not None:
        return Timers(None, _checked(_with_unit(clock, options)), forced=False)
    for column in others:
        if column.problem and meaning(column.name).role == "time":
            raise StepprofError(column.problem)
    if timers:
        raise StepprofError(
            f'has times in "{timers[0].column.name}" that do not rise. Put the rows in order, or '
            "name the step time with --column."
        )
    if any(meaning(column.name).role == "time" and not len(_known(column)) for column in others):
        raise NoStepsError("holds no steps: its column of times is empty.")
    raise NoStepsError(
        f"has no column that is clearly a step time or a timestamp among {listed(sheet.names)}. "
        "Name one with --column, or if none is a time, record the job with `stepprof run`."
    )


def _chosen_column(
    sheet: Sheet, others: list[Column], options: Options, has_timers: bool
) -> Column | None:
    if options.column is None:
        # A lone column with no name, or a pattern's only group, can be nothing else.
        lone = [column for column in others if meaning(column.name).role is None]
        is_plain = options.pattern is not None or all(map(_is_unnamed, sheet.columns))
        return lone[0] if is_plain and len(lone) == 1 and not has_timers else None
    exact = [column for column in sheet.columns if column.name == options.column]
    found = exact or [column for column in sheet.columns if _is_chosen(column, options)]
    if not found:
        raise StepprofError(
            f'has no column "{options.column}". Give --column one of {listed(sheet.names, 20)}.'
        )
    if len(found) > 1:
        raise StepprofError(f'has several columns named "{options.column}". Rename all but one.')
    return found[0]


def _is_chosen(column: Column, options: Options) -> bool:
    name = options.column
    return name is not None and (same_name(column.name, name) or column.name == f"column {name}")


def _is_unnamed(column: Column) -> bool:
    return column.name.startswith("column ") and column.name[7:].isdigit()


def _known(column: Column) -> Floats:
    return column.values[~np.isnan(column.values)]


def _is_summary(column: Column) -> bool:
    """Such as "train_runtime", which only a run's last row has."""
    return len(_known(column)) <= min(len(column.values) / 2, MOST_SUMMARIES)


def _counts(column: Column) -> bool:
    return len(column.values) > 5 and bool((np.diff(column.values) == 1).all())


def _timer(column: Column, counter: Column | None) -> Timer:
    sense = meaning(column.name, column.in_seconds)
    if column.covers > 1 or column.unsmoothed:
        sense = sense._replace(mean=Mean.NONE if column.unsmoothed else Mean.ROW)
    values = _known(column)
    unit = 1.0 if column.in_seconds else sense.unit
    is_stamp = not column.in_seconds and _unix_unit(values) and _rises(column, counter)
    if is_stamp and (sense.form != "duration" or np.ptp(values) < 0.01 * values[0]):
        return Timer(replace(column, dated=True), sense._replace(form="clock"), _unix_unit(values))
    if sense.form == "either":
        # "0:00:01.5" is a time of day to look at, but a duration if it does not rise.
        is_clock = _accumulates(column, counter) or (column.dated and _rises(column, counter))
        sense = sense._replace(form="clock" if is_clock else "duration")
    if sense.form == "clock" and unit is None and _is_spreadsheet_date(values):
        return Timer(replace(column, dated=True), sense, 86400.0)
    return Timer(column, sense, unit)


def _unix_unit(values: Floats) -> float | None:
    for unit in (1.0, 1e-3, 1e-6, 1e-9):
        if len(values) and UNIX_SECONDS[0] < values.min() * unit < UNIX_SECONDS[1]:
            return unit
    return None


def _is_spreadsheet_date(values: Floats) -> bool:
    within = len(values) > 1 and SPREADSHEET_DAYS[0] < values.min() < SPREADSHEET_DAYS[1]
    return bool(within and np.median(np.diff(values)) < 1e-3)


def _rises(column: Column, counter: Column | None) -> bool:
    """Noise rises half of the time. A clock nearly always does, while the steps rise."""
    known = ~np.isnan(column.values)
    values = column.values[known]
    steps = counter.values[known] if counter else np.arange(len(values))
    # Ranks are a little out of step, so only rows that are some way apart are compared.
    lag = min(len(values) // 50, 20) + 1
    changes = (values[lag:] - values[:-lag])[~(steps[lag:] <= steps[:-lag])]
    return bool((changes > 0).sum() > 3 * (changes < 0).sum())


def _accumulates(column: Column, counter: Column | None) -> bool:
    """Whether a field with a name like "time" is a running total."""
    known = ~np.isnan(column.values)
    values = column.values[known]
    changes = np.diff(values)
    if counter is not None:  # it may start again when the steps do
        changes = changes[np.diff(counter.values[known]) > 0]
    rises, falls = int((changes > 0).sum()), int((changes < 0).sum())
    least = 2 if "elapsed" in column.name.lower() else 5 if _is_unnamed(column) else 3
    if rises < least or falls > (rises + 5) / 20 + (rises > 8):
        return False
    # A step time that creeps upwards starts far above its rises, and stays small.
    creeps = values[0] > 20 * np.median(changes) > 0 and values.max() < min(10 * values[0], 100)
    return not creeps


def _clock_fitness(timer: Timer, named: list[str]) -> tuple[bool, bool, bool, bool, float]:
    seconds = timer.seconds
    known = seconds[~np.isnan(seconds)]
    is_fine = bool(np.median(np.diff(known)) >= 8 * timer.tick)
    is_full, is_named = len(known) >= 0.9 * len(seconds), timer.column.name in named
    return is_full, is_named, is_fine, timer.column.dated, timer.sense.score


def _without_parts(timers: list[Timer], sheet: Sheet) -> list[Timer]:
    """Beside "total", a "step" that is shorter than the forward pass is the optimizer's."""
    parts = [_timer(c, None) for role in ("pass", "data") for c in with_role(sheet, role)]
    wholes = [each for each in timers if each.sense.plain and each.sense.mean is not Mean.RECENT]
    return [
        timer
        for timer in timers
        if not any(_outlasts(whole, timer) for whole in wholes)
        or (timer.sense.plain and not any(_outlasts(part, timer) for part in parts))
    ]


def _outlasts(one: Timer, other: Timer) -> bool:
    """Whether it is longer in nearly all rows, and not only through a unit that is left unsaid."""
    mine, theirs = one.seconds, other.seconds
    longer = (mine > 1.1 * theirs) & (mine < 500 * theirs)
    return (one.unit is None) == (other.unit is None) and bool(longer.mean() > 0.9)


def _best_duration(timers: list[Timer], has_clock: bool) -> Timer | None:
    """Beside a clock, a doubtful duration is better left alone."""
    fullest = max((len(_known(timer.column)) for timer in timers), default=0)
    timers = [timer for timer in timers if len(_known(timer.column)) >= 0.2 * fullest]
    best = max(timers, key=lambda timer: timer.sense.score, default=None)
    if best is None or (has_clock and best.sense.score < 2):
        return None
    rivals = [
        timer.column.name
        for timer in timers
        if timer.sense.score == best.sense.score
        or _key(timer) == _key(best)
        or (not best.sense.plain and _outlasts(timer, best))  # It may be a part of the step.
        if not np.allclose(timer.seconds, best.seconds, rtol=0.02, atol=1e-3, equal_nan=True)
    ]
    if rivals and not has_clock:
        raise StepprofError(
            f"has several columns that could be the step time: "
            f"{listed([best.column.name, *rivals])}. Choose one with --column."
        )
    return None if rivals else best


def _key(timer: Timer) -> str:
    """The name without its run, where several stand side by side as "RUN - KEY"."""
    return timer.column.name.rpartition(" - ")[2]


def _end_minus_start(clocks: list[Timer]) -> Timer | None:
    ends = {word: timer for timer in clocks for word in split_words(timer.column.name)}
    if "start" not in ends or "end" not in ends or ends["start"] is ends["end"]:
        return None
    start, end = ends["start"], ends["end"]
    column = Column(
        f"{end.column.name} - {start.column.name}", end.column.values - start.column.values
    )
    return Timer(column, Meaning("time", form="duration"), end.unit)


def _with_unit(timer: Timer, options: Options) -> Timer:
    if options.unit is None or timer.column.in_seconds:
        return timer
    return timer._replace(unit=SECONDS_PER[options.unit.lower()])


def _checked(timer: Timer) -> Timer:
    column = timer.column
    if column.problem:
        raise StepprofError(column.problem)
    if _is_unnamed(column) and _counts(column):
        raise StepprofError("counts 1, 2, 3 and so on, which are not step times. Give the times.")
    return timer
