"""Text logs: sorts the lines into families, and takes the family that counts the training steps."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

import numpy as np

from stepprof.errors import NoStepsError, StepprofError
from stepprof.importers.source import Source
from stepprof.importers.steptimes.cells import decimal_mark, looks_cut, parse_column
from stepprof.importers.steptimes.clocks import STAMP
from stepprof.importers.steptimes.names import TOTAL, meaning, same_name, split_words
from stepprof.importers.steptimes.shapes import BAR, COVERED, NUMBER, Shape, judge
from stepprof.importers.steptimes.sheet import (
    Column,
    Mark,
    Options,
    Sheet,
    listed,
    read_lines,
    shorten,
)

LONGEST_LINE = 4000  # characters of a line that are looked at
RANK_WITHIN = 100
SAMPLE_LINES = 20
TIMESTAMP = "timestamp"
BARE = "number at "

_ESCAPE = re.compile(r"\x1b(?:\[[0-9;?]*[A-Za-z])?|[\b\ufeff]+")
_DRAWN_BAR = re.compile(r"(?<=%)\|[^|]*\||\[[=>.]{5,}\]|[━╸╺]+")
_RANK = re.compile(
    r"^\s*(\d+): (?=\D)|^\[(?:default|\d+,)?(\d+)\](?:<std\w+>)?:?|\b(?i:rank)[ :=_]{0,2}(\d+)"
)
_MAY_HAVE_STAMP = re.compile(r":\d\d:\d")
_UNIX_TIME = re.compile(r"\W{0,2}(1\d{9}(?:\.\d+|\d{3})?)\b")
_LABELLED = re.compile(
    r"(?i:eta|time|elapsed|remain\w*|left|days?|took|total)\W*$|<$|(?:\||\dit) \[$"
)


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


def read_log(source: Source, options: Options) -> Sheet:
    pattern = _compile(options.pattern)
    families: dict[tuple[object, ...], Family] = {}
    marks: list[Mark] = []
    names: dict[str, None] = {}
    notes = []
    epoch = ""  # which may stand on a line of its own
    for number, line in _clean_lines(source):
        rest, cells = _take_prefix(line)
        parts = NUMBER.split(rest.rstrip())
        shape = judge(tuple(parts[::2]), options.column)
        marks += [Mark(number, kind, line) for kind in shape.work]
        if shape.epoch is not None:
            epoch = parts[2 * shape.epoch + 1]
        elif epoch and shape.counter:
            cells["epoch"] = epoch
        match = pattern.search(line) if pattern else None
        if pattern and not match:
            continue
        key: tuple[object, ...] = ()
        if match and match.re.groups:
            cells = _group_cells(match, cells)
        else:
            if shape.counter and len(names) < 100:
                names.update(dict.fromkeys(shape.names))
            if not (shape.timer or shape.counter):
                continue
            for place in shape.bare:
                cells[f"{BARE}{place}"] = parts[2 * place + 1]
            for each in shape.fields:
                cells[each.name] = parts[2 * each.place + 1] + each.suffix
            key = _family_key(shape, cells)
        family = families.get(key) or families.setdefault(key, Family(shape))
        if not line.endswith("\n") and _is_cut(line, cells, family):
            notes.append("The last line is cut off and was left out.")
            break
        family.add(number, cells)
        family.is_training |= shape.is_training
        if len(family.lines) <= SAMPLE_LINES:
            family.numbers += parts[1::2]
    chosen = families.get(()) or _choose_family(_timed_families(families.values()), options)
    if chosen is None:
        largest = max(families.values(), key=lambda each: len(each.lines), default=None)
        raise _nothing_found(options, list(names or (largest.shape.names if largest else ())))
    sheet = _to_sheet(chosen)
    sheet.names = list(names) or sheet.names
    sheet.marks, sheet.notes = _news(marks, chosen), notes
    return sheet


def _clean_lines(source: Source) -> Iterator[tuple[int, str]]:
    with source.text() as text:
        for number, line in enumerate(read_lines(text), 1):
            if len(line) > LONGEST_LINE:
                line = line[:LONGEST_LINE] + "\n"
            if "\x1b" in line or "\b" in line or not line.isascii():
                line = unicodedata.normalize("NFKC", _ESCAPE.sub("", line))
            if not line.isspace():
                yield number, line


def _take_prefix(line: str) -> tuple[str, dict[str, str]]:
    """The line without its rank, its timestamp and any drawn bar, and the first two as cells."""
    cells = {}
    if "%|" in line or "━" in line or "[=" in line or "[." in line:
        line = _DRAWN_BAR.sub("|", line)
    if rank := _RANK.search(line, 0, RANK_WITHIN):
        cells["rank"] = rank[rank.lastindex or 0]
        line = f"{line[: rank.start()]}|{line[rank.end() :]}"
    stamp = STAMP.search(line) if _MAY_HAVE_STAMP.search(line) else None
    if stamp and not stamp["date"] and _is_span(line, stamp):
        stamp = None
    if stamp := stamp or _UNIX_TIME.match(line):
        cells[TIMESTAMP] = stamp[0] if stamp.re is STAMP else stamp[1]
        if stamp.re is STAMP and len(stamp["date"] or "") == 4 and stamp["date"].isdigit():
            cells[TIMESTAMP] = "I" + stamp[0]  # glog's date is one only after its level
        line = f"{line[: stamp.start()]}|{line[stamp.end() :]}"
    return line, cells


def _is_span(line: str, stamp: re.Match[str]) -> bool:
    """Whether it is a length of time, as in "eta 1:02:03" or a bar's "[1:02:03<4:05:06"."""
    return line.startswith("<", stamp.end()) or bool(_LABELLED.search(line[: stamp.start()][-20:]))


def _family_key(shape: Shape, cells: dict[str, str]) -> tuple[object, ...]:
    # Progress bars all look alike but for their length, and lines with only a timestamp but
    # for what they go on to say.
    detail = cells.get(TOTAL) if shape.is_bar else None if shape.timer else shape.next_label
    is_timed = bool(shape.timer) or TIMESTAMP in cells
    return shape.counter, shape.timer, shape.is_other_loop, detail, is_timed


def _is_cut(line: str, cells: dict[str, str], family: Family) -> bool:
    if len(family.lines) < 3:
        return False
    for name, cell in cells.items():
        earlier = family.cells.get(name, [])
        lost_unit = bool(earlier) and earlier[-1][-1:].isalpha() and not cell[-1:].isalpha()
        if cell and (lost_unit or (line.endswith(cell) and looks_cut(cell, earlier))):
            return True
    return False


def _timed_families(families: Collection[Family]) -> list[Family]:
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


def _choose_family(families: list[Family], options: Options) -> Family | None:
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
        for column in _to_sheet(family).columns:
            sense = meaning(column.name, column.in_seconds)
            if column.name == family.shape.timer and sense.form == "duration":
                unit = 1.0 if column.in_seconds else sense.unit or 1.0
                return float(np.nansum(column.values)) * unit / len(family.lines)
        return 0.0

    return max(rivals, key=mean_seconds)


def _to_sheet(family: Family) -> Sheet:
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


def _news(marks: list[Mark], family: Family) -> list[Mark]:
    """Without the step lines that only repeat the last "val_loss", as progress bars do."""
    places = {line: place for place, line in enumerate(family.lines)}
    marked = {(places[mark.line], mark.kind) for mark in marks if mark.line in places}
    return [
        mark
        for mark in marks
        if mark.line not in places
        or not {(places[mark.line] + side, mark.kind) for side in (-1, 1)} & marked
    ]


def _compile(pattern: str | None) -> re.Pattern[str] | None:
    if pattern is None:
        return None
    try:
        compiled = re.compile(pattern)
    except (re.error, OverflowError) as error:
        raise StepprofError(f"--pattern is not a regular expression: {error}.") from None
    if compiled.groups > 2 and not compiled.groupindex:
        raise StepprofError(
            "--pattern has over two groups. Name them (?P<step>...), (?P<time>...)."
        )
    return compiled


def _group_cells(match: re.Match[str], prefix: dict[str, str]) -> dict[str, str]:
    names = ("step", "time")[-match.re.groups :]
    cells = match.groupdict("") or dict(zip(names, match.groups(""), strict=True))
    if any(meaning(name).role not in ("step", "epoch", "rank") for name in cells):
        prefix.pop(TIMESTAMP, None)  # the pattern says where the time is
    return prefix | cells


def _nothing_found(options: Options, names: list[str]) -> StepprofError:
    if options.pattern:
        return NoStepsError(
            f'has no line with a step time that matches --pattern "{shorten(options.pattern, 60)}".'
            " Check it against a line of the log."
        )
    fields = f" Its step lines have {listed(names)}." if names else ""
    if options.column:
        return NoStepsError(f'has no field "{options.column}".{fields} Check --column.')
    return NoStepsError(
        f"has no step times that could be recognised.{fields} Name a field with --column, or "
        r"give --pattern 'step (?P<step>\d+).* (?P<time>[\d.]+)'."
    )
