"""The lines of a log that one print statement wrote, and which of them count the training steps."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

import numpy as np

from stepprof.importers.steptimes.cells import decimal_mark, parse_column
from stepprof.importers.steptimes.names import TOTAL, meaning, same_name, split_words
from stepprof.importers.steptimes.shapes import BAR, COVERED, Shape
from stepprof.importers.steptimes.sheet import (
    Column,
    Options,
    Sheet,
)

TIMESTAMP = "timestamp"
BARE = "number at "


@dataclass
class Family:
    """The lines that give the same counter and the same time."""

    shape: Shape  # of the first
    lines: list[int] = field(default_factory=list)
    cells: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    numbers: list[str] = field(default_factory=list)  # a sample, to tell the decimal mark by
    is_training: bool = False

    def add(self, line: int, cells: dict[str, str]) -> None:
        for name, cell in cells.items():
            column = self.cells[name]
            if len(column) < len(self.lines):
                column += [""] * (len(self.lines) - len(column))
            column.append(cell)
        self.lines.append(line)

    @cached_property
    def counts(self) -> list[str]:
        """The cells of its counter."""
        for name, cells in self.cells.items():
            is_counter = name == BAR or meaning(name).role == "step"
            if is_counter and split_words(name)[-1:] == (self.shape.counter,):
                return cells
        return []

    @cached_property
    def restarts(self) -> int:
        return sum((len(b), b) < (len(a), a) for a, b in pairwise(self.counts))


def timed_families(families: Collection[Family]) -> list[Family]:
    """Those that hold a time, each with a counter where one can be found for it."""
    timed = [each for each in families if each.shape.timer or TIMESTAMP in each.cells]
    untimed = [each for each in families if not (each.shape.timer or TIMESTAMP in each.cells)]
    untimed = sorted(untimed, key=lambda family: -len(family.lines))[:10]
    for family in timed:
        bare = [family.cells.pop(name) for name in list(family.cells) if name.startswith(BARE)]
        if family.shape.counter or family.shape.work or len(family.lines) < 3:
            continue
        # The 12 of "12: loss 0.3" looks like a rank.
        if steady := next(filter(_is_steady, [family.cells.get("rank", []), *bare]), None):
            family.cells[BAR] = steady
            family.shape = family.shape._replace(counter=BAR)
        elif other := next((each for each in untimed if _take_turns(family, each)), None):
            _copy_counter(family, other)
    return timed


def _is_steady(cells: list[str]) -> bool:
    """Whether the cells count up by the same amount nearly every time."""
    if len(cells) < 3 or not all(cell.isdecimal() and len(cell) < 16 for cell in cells):
        return False
    ((stride, times),) = Counter(int(b) - int(a) for a, b in pairwise(cells)).most_common(1)
    return stride > 0 and times >= 0.8 * (len(cells) - 1)


def _take_turns(family: Family, other: Family) -> bool:
    turns = len(np.unique(np.searchsorted(other.lines, family.lines)))
    return turns >= 0.9 * max(len(family.lines), len(other.lines))


def _copy_counter(family: Family, other: Family) -> None:
    places = np.searchsorted(other.lines, family.lines)
    places -= places[0] > 0  # whichever comes first opens each pair
    for name, cells in other.cells.items():
        family.cells.setdefault(name, [cells[at] if at < len(cells) else "" for at in places])
    family.shape = family.shape._replace(counter=other.shape.counter)
    family.is_training |= other.is_training


def choose_family(families: list[Family], options: Options) -> Family | None:
    if options.column:
        families = [
            family
            for family in families
            if any(same_name(name, options.column) for name in family.cells)
        ]
    families = [family for family in families if _weight(family) > 0]
    families = [each for each in families if not each.shape.is_other_loop] or families
    families = sorted(families, key=_weight, reverse=True)[:10]
    families = [
        family for family in families if not any(_interrupts(family, other) for other in families)
    ] or families
    if not families:
        return None
    rivals = [family for family in families if _weight(family) >= 0.9 * _weight(families[0])]
    return _most_complete(rivals)


def _weight(family: Family) -> float:
    """How much the family looks like the steps of training."""
    shape = family.shape
    counts = family.counts
    if not counts:
        sense = meaning(shape.timer or "", True)
        is_step_time = sense.score >= 4 or (sense.score >= 3 and family.is_training)
        chosen = sense.role != "time"
        is_epoch = any(meaning(name).role == "epoch" for name in family.cells) and sense.score < 4
        return 0.1 * len(family.lines) * (is_step_time or chosen) * (not is_epoch)
    changes = sum(a != b for a, b in pairwise(counts)) + 1
    if changes == 1 and not family.is_training:
        return 0
    weight = changes * (1.0 if family.is_training or shape.counter != BAR else 0.2)
    return weight * (0.5 if shape.is_bar or not shape.timer else 1.0)


def _interrupts(family: Family, other: Family) -> bool:
    """Whether `family` comes in a few bursts within `other`, as an unnamed evaluation does."""
    if family.is_training or (family.restarts, family.lines[0]) <= (other.restarts, other.lines[0]):
        return False
    gaps = np.searchsorted(other.lines, family.lines)
    inside = gaps[(gaps > 0) & (gaps < len(other.lines))]
    bursts = len(np.unique(inside))
    is_within = len(inside) >= len(gaps) / 2 and other.shape.counter is not None
    return is_within and bursts <= 0.2 * len(other.lines)


def _most_complete(rivals: list[Family]) -> Family:
    """Of two timers for the same steps, the one that also holds the time between them."""
    if len(rivals) == 1:
        return rivals[0]

    def mean_seconds(family: Family) -> float:
        for column in to_sheet(family).columns:
            sense = meaning(column.name, column.in_seconds)
            if column.name == family.shape.timer and sense.form == "duration":
                unit = 1.0 if column.in_seconds else sense.unit or 1.0
                return float(np.nansum(column.values)) * unit / len(family.lines)
        return 0.0

    return max(rivals, key=mean_seconds)


def to_sheet(family: Family) -> Sheet:
    lines = np.array(family.lines, np.int64)
    mark = decimal_mark(family.numbers)
    unsmoothed = {each.name for each in family.shape.fields if each.unsmoothed}
    columns = []
    covered = set(family.cells.get(COVERED, []))
    steps = int(covered.pop()) if len(covered) == 1 and min(covered).isdecimal() else 1
    for name, cells in family.cells.items():
        column = parse_column(name, cells + [""] * (len(lines) - len(cells)), lines, mark)
        column.unsmoothed = name in unsmoothed
        if name == family.shape.timer and steps > 1:
            column.values /= steps
            column.covers = steps
        columns.append(column)
    _count_whole_epochs({column.name: column for column in columns})
    return Sheet("log", lines, columns, list(family.cells))


def _count_whole_epochs(columns: dict[str, Column]) -> None:
    """A saved progress bar may keep only each epoch's end, so that every line says 500/500."""
    count, total = columns.get(BAR), columns.get(TOTAL)
    if count and total and np.array_equal(count.values, total.values):
        is_new = np.diff(columns["epoch"].values, prepend=np.nan) != 0 if "epoch" in columns else 1
        count.values = np.cumsum(total.values * is_new)
