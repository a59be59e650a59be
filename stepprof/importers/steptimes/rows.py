"""Leaves one row for each step of one process, in the order in which they ran."""

import numpy as np

from stepprof.importers.steptimes.fields import find_counter, with_role
from stepprof.importers.steptimes.sheet import Options, Sheet, counted
from stepprof.recording.model import Bools, Floats

COMMON = 0.2  # the share of repeats from which they are a habit of the log, not a restart
JUMBLE_STRIDES = 5  # how far the lines of one rank may lag behind another's


def split_ranks(sheet: Sheet) -> dict[int, Sheet]:
    for column in with_role(sheet, "rank"):
        ranks, counts = np.unique(column.values[column.values >= 0], return_counts=True)
        if len(ranks) > 1 and counts.max() > 1 and counts.sum() >= len(sheet) / 2:
            full = ranks[counts >= counts.max() / 2]
            return {int(rank): sheet.take(column.values == rank) for rank in full}
    return {0: sheet}


def tidy(sheet: Sheet, options: Options) -> Sheet:
    counter = find_counter(sheet, options)
    if counter is None:
        return sheet
    numbered = ~np.isnan(counter.values)
    if not numbered.all():
        sheet.notes.append(
            f"Left out {counted(int((~numbered).sum()), 'row')} with no step number."
        )
    sheet, steps = sheet.take(numbered), counter.values[numbered]
    if sheet.kind == "table" and _is_shuffled(steps):
        order = np.argsort(steps)
        sheet.notes.append("The rows were sorted by step.")
        sheet.marks = []
        sheet = sheet.take(order)
        sheet.lines = np.sort(sheet.lines)
        return sheet
    training = ~_are_remarks(sheet, steps)
    return sheet.take(training)


def drop_repeats(sheet: Sheet, steps: Floats, *, is_bar: bool) -> Bools:
    """The rows to keep where several ranks or handlers, or a redrawn bar, repeat each step."""
    changes = np.diff(steps)
    keep = np.ones(len(steps), bool)
    if not (changes == 0).any() or ((changes <= 0).mean() < COMMON and not is_bar):
        return keep
    slack = JUMBLE_STRIDES * usual_stride(steps)
    highest = first = -np.inf
    for row, step in enumerate(steps.tolist()):
        if step < highest - slack or (step <= first < highest - slack / JUMBLE_STRIDES):
            first = step
        elif step <= highest:
            keep[row] = False
            continue
        highest, first = step, step if row == 0 else first
    sheet.notes.append(
        f"Left out {counted(int((~keep).sum()), 'row')} with a repeated step number (other ranks, "
        "micro-batches or a redrawn bar); the first of each was kept."
    )
    return keep


def count_through_epochs(sheet: Sheet, steps: Floats) -> tuple[Floats, Floats]:
    """Step numbers that rise through a run, and the steps since the row before, where known.

    Numbers that started again would make each epoch a run, and its slow first step a warm-up.
    """
    changes = np.diff(steps, prepend=np.nan)
    strides = np.where(changes > 0, changes, np.nan)
    again = np.flatnonzero(changes < 0)
    epochs, totals = with_role(sheet, "epoch"), with_role(sheet, "total")
    epoch = epochs[0].values if epochs else np.zeros(len(steps))
    ends = again[epoch[again] - epoch[again - 1] == 1]
    if not len(ends):
        return steps, strides
    usual = usual_stride(steps)
    across = np.full(len(ends), 1.0 if usual == 1 else np.nan)
    if totals:
        across = totals[0].values[ends - 1] - steps[ends - 1] + steps[ends]
    strides[ends] = np.where(across > 0, across, np.nan)
    added = np.zeros(len(steps))
    added[ends] = np.where(across >= 0, across, usual) - changes[ends]
    runs = np.split(added, np.setdiff1d(again, ends))
    sheet.notes.append("Step numbers start again each epoch, so they were counted on through.")
    return steps + np.concatenate([np.cumsum(run) for run in runs]), strides


def usual_stride(steps: Floats) -> float:
    changes = np.diff(steps)
    rises = np.sort(changes[changes > 0])
    return float(rises[len(rises) // 2]) if len(rises) else 1.0


def _is_shuffled(steps: Floats) -> bool:
    """Newest first, or sorted by another column."""
    falls = len(steps) > 2 and (np.diff(steps) < 0).mean() > 0.3
    return bool(falls and len(np.unique(steps)) == len(steps))


def _are_remarks(sheet: Sheet, steps: Floats) -> Bools:
    """Rows such as "step 125 val_loss 4.5 time 16s", where step 125 has a row of its own too."""
    marked = np.isin(sheet.lines, [mark.line for mark in sheet.marks if mark.kind != "restart"])
    repeats = np.isin(steps[marked], steps[~marked])
    # Steps that start again each epoch all recur, so the repeat must also be close by.
    same = np.diff(steps) == 0
    beside = (np.append(same, False) | np.append(False, same))[marked]
    return marked & bool(marked.any() and (repeats & beside).mean() > 0.5)
