"""Text logs: cleans each line, takes out its cells, and sorts it into a family."""

import re
import unicodedata
from collections.abc import Iterator

from stepprof.errors import NoStepsError, StepprofError
from stepprof.importers.source import Source
from stepprof.importers.steptimes.cells import looks_cut
from stepprof.importers.steptimes.clocks import STAMP
from stepprof.importers.steptimes.families import (
    BARE,
    TIMESTAMP,
    Family,
    choose_family,
    timed_families,
    to_sheet,
)
from stepprof.importers.steptimes.names import TOTAL, meaning
from stepprof.importers.steptimes.shapes import NUMBER, Shape, judge
from stepprof.importers.steptimes.sheet import (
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

_ESCAPE = re.compile(r"\x1b(?:\[[0-9;?]*[A-Za-z])?|[\b\ufeff]+")
_DRAWN_BAR = re.compile(r"(?<=%)\|[^|]*\||\[[=>.]{5,}\]|[━╸╺]+")
_RANK = re.compile(
    r"^\s*(\d+): (?=\D)|^\[(?:default|\d+,)?(\d+)\](?:<std\w+>)?:?|\b(?i:rank)[ :=_]{0,2}(\d+)"
)
_SPREAD = re.compile(r"(?<=\d) ?(?:±|\+/-) ?\d[\d.]*")  # it parts "250 ± 2 ms" from its unit
_MAY_HAVE_STAMP = re.compile(r":\d\d:\d")
_UNIX_TIME = re.compile(r"\W{0,2}(1\d{9}(?:\.\d+|\d{3})?)\b")
_LABELLED = re.compile(
    r"(?i:eta|time|elapsed|remain\w*|left|days?|took|total)\W*$|<$|(?:\||\dit) \[$"
)


def read_log(source: Source, options: Options) -> Sheet:
    pattern = _compile(options.pattern)
    families: dict[tuple[object, ...], Family] = {}
    marks: list[Mark] = []
    names: dict[str, None] = {}
    notes = []
    epoch = ""  # which may stand on a line of its own
    for number, line in _clean_lines(source):
        rest, cells = _take_prefix(line)
        if "±" in rest or "+/-" in rest:
            rest = _SPREAD.sub("", rest)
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
    chosen = families.get(()) or choose_family(timed_families(families.values()), options)
    if chosen is None:
        largest = max(families.values(), key=lambda each: len(each.lines), default=None)
        raise _nothing_found(options, list(names or (largest.shape.names if largest else ())))
    sheet = to_sheet(chosen)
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
