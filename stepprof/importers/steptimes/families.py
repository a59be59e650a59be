"""The lines of a log that one print statement wrote, and which of them count the training steps."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

import numpy as np

from stepprof.errors import NoStepsError, StepprofError
from stepprof.importers.steptimes.cells import decimal_mark, parse_column
from stepprof.importers.steptimes.formats import COUNT, TOTAL, WINDOW_STEPS, Format, Mean
from stepprof.importers.steptimes.layouts import COVERED, TIMESTAMP, Layout
from stepprof.importers.steptimes.names import meaning
from stepprof.importers.steptimes.shapes import NUMBER, Shape
from stepprof.importers.steptimes.sheet import Options, Sheet, listed, shorten
from stepprof.recording.model import Floats


@dataclass(eq=False)
class Family:
    """The lines that give the same counter and the same time."""

    shape: Shape  # These two are of the first line.
    text: str
    format: Format
    is_bar: bool
    # Each has a line's number, its layout, its text, and the epoch that was last named.
    rows: list[tuple[int, Layout, str, str]] = field(default_factory=list)
    is_training: bool = False

    @cached_property
    def lines(self) -> list[int]:
        return [row[0] for row in self.rows]

    @cached_property
    def cells(self) -> dict[str, list[str]]:
        layouts = {id(row[1]): row[1] for row in self.rows}.values()
        names = dict.fromkeys(name for layout in layouts for name in layout.spans)
        cells = {name: [row[1].cell(row[2], name) for row in self.rows] for name in names}
        if self.rows[-1][3] and self.shape.counter and not (self.shape.epoch or "epoch" in cells):
            cells["epoch"] = [row[3] for row in self.rows]
        name = self.shape.counter or TOTAL
        if len(set(cells.get(TOTAL, ()))) > len(set(cells.get(name, ()))) > 0:
            cells["epoch"], cells[name] = cells[name], cells.pop(TOTAL)  # "Batch 3/200" of epoch 3
        return cells

    @property
    def counts(self) -> list[str]:
        return self.cells.get(self.shape.counter or "", [])

    @cached_property
    def restarts(self) -> int:
        return sum((len(b), b) < (len(a), a) for a, b in pairwise(self.counts))

    def to_sheet(self) -> Sheet:
        lines, mark = np.array(self.lines, np.int64), decimal_mark(NUMBER.findall(self.text))
        columns = [parse_column(name, cells, lines, mark) for name, cells in self.cells.items()]
        sheet = Sheet("log", lines, columns, [*(self.shape.names or self.cells)], self.format)
        unsmoothed = {f.name for f in self.shape.fields if f.unsmoothed}
        for column in columns:
            column.mean = Mean.NONE if column.name in unsmoothed else None
            is_sum = COVERED in self.cells and "per step" not in column.name
            if is_sum and column.name == self.shape.timer:
                column.values, column.mean = column.values / sheet.values(COVERED), Mean.ROW
            if self.format.mean is Mean.WINDOW and column.sense.role in ("time", "data"):
                column.values = _since_row_before(column.values, sheet.values(COUNT) + 1)
        return sheet


def _since_row_before(means: Floats, done: Floats) -> Floats:
    """Until a window is full it keeps an epoch's slow first step, which must count only once."""
    added, steps = np.diff(means * done, prepend=0), np.diff(done, prepend=np.inf)
    is_filling = (done <= WINDOW_STEPS) & (steps > 1)  # For one step it would magnify any error.
    return np.where(is_filling, added.clip(0) / steps.clip(1), means)


def choose_family(everything: Collection[Family], options: Options) -> Family:
    # Whoever gives a pattern may well mean the lines of an evaluation.
    allowed = [f for f in everything if not f.shape.is_other_loop or any(options[::2])]
    families = [each for each in allowed if each.shape.timer or TIMESTAMP in each.cells]
    untimed = sorted(set(allowed) - set(families), key=lambda family: -len(family.rows))[:10]
    for family in families:
        _find_counter(family, untimed)
    if options.column:
        families = [each for each in families if any(map(options.chooses, each.cells))]
    families = [each for each in families if not each.shape.is_other_loop] or families
    # A bar with no title that is over before the first step's line prepared the run.
    begins = min((f.rows[0][0] for f in untimed if f.is_training and f.rows[9:]), default=0)
    families = [f for f in families if not f.is_bar or f.shape.is_training or f.lines[-1] > begins]
    if any(each.is_training and each.shape.counter for each in families):
        families = [each for each in families if each.is_training or not each.is_bar]
    weights = {family: weight for family in families if (weight := _weight(family))}
    families = sorted(weights, key=weights.__getitem__, reverse=True)[:10]
    families = [f for f in families if not any(_interrupts(f, other) for other in families)]
    known = [each for each in families if each.format.name and not each.is_bar and each.rows[2:]]
    if known:
        return known[0]
    if not families:
        raise _nothing_found(options, everything)
    rivals = [each for each in families if weights[each] >= 0.9 * weights[families[0]]]
    scores = {name: meaning(name, True).score for each in rivals if (name := each.shape.timer)}
    best = [name for name in scores if scores[name] == max(scores.values())]
    if len(best) > 1:
        raise StepprofError(f"times its steps by {listed(best)}. Choose one with --column.")
    return next((each for each in rivals if each.shape.timer in best), rivals[0])


def _find_counter(family: Family, untimed: list[Family]) -> None:
    """A counter may have no name, or stand on a line of its own."""
    bare = family.cells.pop("", [])
    if family.shape.counter or family.shape.work or len(family.rows) < 3:
        return
    # The 12 of "12: loss 0.3" looks like a rank.
    if steady := next(filter(_is_steady, [family.cells.get("rank", []), bare]), None):
        family.cells[COUNT], family.shape = steady, family.shape._replace(counter=COUNT)
        return
    for other in untimed:
        places = np.searchsorted(other.lines, family.lines)
        if len(np.unique(places)) >= 0.9 * max(len(family.rows), len(other.rows)):
            places -= places[0] > 0  # Whichever comes first opens each pair.
            for name, cells in other.cells.items():
                family.cells.setdefault(name, np.array([*cells, ""])[places].tolist())
            family.shape = family.shape._replace(counter=other.shape.counter)
            family.is_training |= other.is_training
            return


def _is_steady(cells: list[str]) -> bool:
    """Whether the cells count up by the same amount nearly every time."""
    if len(cells) < 3 or not all(cell.isdecimal() and len(cell) < 16 for cell in cells):
        return False
    strides = np.diff(np.array(cells, np.int64))
    return bool(np.median(strides) > 0 and np.mean(strides == np.median(strides)) >= 0.8)


def _weight(family: Family) -> float:
    """How much the family looks like the steps of training."""
    shape = family.shape
    if not (counts := family.counts):
        score = meaning(shape.timer, True).score if shape.timer else 3 * (len(family.rows) >= 10)
        is_chosen = shape.timer and meaning(shape.timer, True).role != "time"
        times_epochs = shape.epoch and len(set(family.cells[shape.epoch])) > len(family.rows) / 2
        least = 3 if family.is_training and not times_epochs else 4
        return 0.1 * len(family.rows) * bool(is_chosen or score >= least)
    changes = sum(map(str.__ne__, counts, counts[1:])) + 1
    if changes == 1 and family.is_bar:
        changes = len(counts)  # Only the last line of each epoch's bar was kept.
    if changes == 1 and not family.is_training:
        return 0
    weight = changes * (1.0 if family.is_training or shape.counter != COUNT else 0.2)
    return weight * (0.5 if family.is_bar or not shape.timer else 1.0)


def _interrupts(family: Family, other: Family) -> bool:
    """Whether `family` comes in a few bursts within `other`, as an unnamed evaluation does."""
    if family is other or family.is_training or other.shape.counter is None:
        return False
    gaps = np.searchsorted(other.lines, family.lines)
    inside = gaps[(gaps > 0) & (gaps < len(other.lines))]
    is_within = len(inside) >= len(gaps) / 2 and len(np.unique(inside)) <= 0.2 * len(other.lines)
    return is_within and (family.restarts, family.lines[0]) > (other.restarts, other.lines[0])


def _nothing_found(options: Options, families: Collection[Family]) -> StepprofError:
    if options.pattern:
        return NoStepsError(
            f'has no line with a step time that matches --pattern "{shorten(options.pattern, 60)}".'
            " Check it against a line of the log."
        )
    names = list(max(families, key=lambda f: len(f.rows)).shape.names) if families else []
    fields = f" Its step lines have {listed(names)}." if names else ""
    if options.column:
        return NoStepsError(f'has no field "{options.column}".{fields} Check --column.')
    for family in [each for each in families if each.is_bar and each.shape.is_other_loop][:1]:
        fields += f' "{shorten(family.text, 40)}" is not of training; --pattern can pick it.'
    return NoStepsError(
        f"has no step times that could be recognised.{fields} Name a field with --column, or "
        r"give --pattern 'step (?P<step>\d+).* (?P<time>[\d.]+)'."
    )
