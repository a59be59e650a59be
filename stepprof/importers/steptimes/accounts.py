"""What a file says of the time within its steps: waits for data, evaluations and saves."""

from collections import defaultdict

import numpy as np

from stepprof.importers.steptimes.fields import known_as, with_role
from stepprof.importers.steptimes.formats import COUNT, Mean
from stepprof.importers.steptimes.names import meaning, other_work
from stepprof.importers.steptimes.sheet import Mark, Sheet, shorten
from stepprof.importers.steptimes.timing import Times
from stepprof.recording.model import Bools, Event, Floats, Timeline


def drop_stale_marks(sheet: Sheet) -> None:
    """Row after row may repeat the last "val_loss", as progress bars do. That is no news."""
    places = dict(zip(sheet.lines.tolist(), range(len(sheet)), strict=True)) if sheet.marks else {}
    on_rows = {(places[m.line], m.kind, m.name): m.value for m in sheet.marks if m.line in places}

    def is_stale(mark: Mark) -> bool:
        before, after = ((places[mark.line] + side, mark.kind, mark.name) for side in (-1, 1))
        return on_rows.get(before) == mark.value or (not mark.value and after in on_rows)

    sheet.marks = [mark for mark in sheet.marks if mark.line not in places or not is_stale(mark)]


def data_phase(sheet: Sheet, kept: Bools, timeline: Timeline, times: Times) -> dict[str, Floats]:
    for column in (known_as(sheet, sheet.format.data) + with_role(sheet, "data"))[:1]:
        unit = meaning(column.name).unit or (times.field.unit if times.field else None) or 1.0
        data = (column.values * (1.0 if column.in_seconds else unit) / times.summed)[kept]
        step_s, known = timeline.duration_s, data >= 0
        if column.problem or known.mean() < 0.9 or np.median((data - 1.05 * step_s)[known]) > 1e-3:
            sheet.notes.append(f'"{column.name}" does not fit into the steps, so it was not used.')
            return {}
        usual = np.median(data[known])
        extra = np.where(known, data - usual, 0)
        if sheet.format.mean is Mean.EPOCH:
            # An epoch's first wait stays in such a mean, so only its lowest level is known.
            usual, extra = data[known].min(), 0 * extra
        elif timeline.spans is not None and times.field is not None:
            # A wait that is logged for one step is only a part of its row's mean.
            logged = (times.field.seconds / times.summed)[kept]
            is_of_one = (times.field.sense.mean is Mean.NONE) | (logged > 1.25 * step_s)
            extra = np.where(is_of_one, extra / timeline.spans, extra)
        data = np.minimum(usual + extra, step_s)
        return {"data": data, "other": step_s - data}
    return {}


def book_marks(sheet: Sheet, kept: Bools, timeline: Timeline, times: Times) -> list[Event]:
    """One event of a kind for each row. Timed work that lay between two steps joins its row."""
    rows, groups = np.cumsum(kept) - 1, defaultdict[tuple[int, str], list[Mark]](list)
    places = np.searchsorted(sheet.lines, [mark.line for mark in sheet.marks]).tolist()
    for place, mark in zip(places, sheet.marks, strict=True):
        # What comes before the first step is configuration.
        is_inside = place < len(sheet) and kept[place] and mark.line >= sheet.lines[0]
        if is_inside and mark.kind != "restart":
            groups[int(rows[place]), mark.kind].append(mark)
    spans = np.ones(len(timeline)) if timeline.spans is None else timeline.spans
    room = np.append((timeline.duration_s - np.median(timeline.duration_s)) * spans, -np.inf)
    field_unit, events = (times.field.unit if times.field else None) or 1.0, []
    for (row, kind), marks in sorted(groups.items()):
        # Each rank may repeat a timer. A progress bar only stands in for one.
        timers = {mark.name: mark for mark in marks if mark.value}
        timed = [mark for mark in timers.values() if mark.name != COUNT or len(timers) == 1]
        seconds = sum(m.value * (field_unit if np.isnan(m.unit) else m.unit) for m in timed)
        row += bool(seconds and room[row] < seconds / 2 <= room[row + 1])
        if timed and room[row] < seconds / 2:
            # It ran between the timed steps, or else in the background, where it cost nothing.
            is_between = not times.has_wall_clock and not np.isnan(timed[0].unit)
            timeline.duration_s[row] += seconds * is_between / spans[row]
            seconds = seconds if is_between else max(room[row], 0)
        else:
            room[row] -= seconds
        # The word may be far down a long line, in a path; a later line then makes a better quote.
        quote = next(filter(other_work, (shorten(mark.text) for mark in timed or marks)), "")
        events += [Event(row, kind, 0.0, seconds, (), quote)] if seconds or not timed else []
    return events
