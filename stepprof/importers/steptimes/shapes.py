"""What the numbers of a log line are, judged by the text between them.

Lines that one print statement wrote share that text, so each such shape is judged only once.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from stepprof.importers.steptimes.cells import SPAN, SUFFIX
from stepprof.importers.steptimes.formats import COUNT
from stepprof.importers.steptimes.names import (
    TOTAL,
    is_other_loop,
    meaning,
    other_work,
    same_name,
    split_words,
    tells_of_one_step,
    timer_unit,
)

# Splits a line into text, number, text and so on. The 16 of "bf16" is text.
NUMBER = re.compile(
    r"(?=[\dnNi])(?:(?<![A-Za-z\d.])|(?<=[sS]tep)|(?<=[iI]ter)|(?<=\.\.))"
    rf"({SPAN}|\d+(?:[.,]\d+)*(?:[eE][-+]?\d+)?|(?:nan|NaN|inf)(?=m?s\b|\b))"
)
COVERED = "covered"  # the name given to N in "N steps took"
_SUFFIX = re.compile(rf" ?{SUFFIX}(?![\w/]| ?[:=]| per )", re.IGNORECASE)
_OTHER_SUFFIX = re.compile(r"^(?:\S+| \S+/\S+)(?=\s+(?:\w|- ))")  # the last number's "GiB", "tok/s"
_SEPARATOR = re.compile(r"[|,;{}\t>%]|\](?=.*\w)|^\)|\s{2,}|\s-+\s|[:=.]\s|=")
_OUT_OF = re.compile(r"\s*(?:/|of)\s*")
_BRACKETED = re.compile(r"^ ?[(\[]([mµμun]?s|sec|seconds)[)\]]")
_NAME_AFTER = re.compile(r" ([A-Za-z_]+)\s*(?:[,;|)\]+]|(?P<end>\.?$))")
_STEPS = re.compile(r" ?(?:steps|iters|iterations|batches|updates)\b(?P<took>\W*(?:took|in)?\W*$)?")
_OVER = re.compile(r" ?\w* ?(?:/|per|for(?: the)?(?: last)?) ?")
_WRAPPER = re.compile(r"\b(?:np\.\w+|tensor|[aA]rray)\(\[?$")
_TIME_FOR = re.compile(r"(?P<time>.+) (?:for|of|at|in|on) (?P<step>\w+)")


class Field(NamedTuple):
    name: str
    place: int  # of its number in the line
    suffix: str = ""
    unsmoothed: bool = False


class Shape(NamedTuple):
    fields: tuple[Field, ...] = ()  # those that may matter
    names: tuple[str, ...] = ()  # of all
    bare: tuple[int, ...] = ()  # the places of numbers with no name, where one may be the counter
    counter: str | None = None
    timer: str | None = None
    is_other_loop: bool = False
    is_training: bool = False  # it says so, or gives a loss
    next_label: str = ""
    work: tuple[str, ...] = ()
    work_timers: tuple[str, ...] = ()
    epoch: str | None = None


@lru_cache(maxsize=1 << 14)
def judge(gaps: tuple[str, ...], column: str | None) -> Shape:
    """`gaps` is the text before, between and after a line's numbers."""
    fields = _name_fields(gaps)
    kept: dict[str, Field] = {}
    counters, timers, work_timers = [], [], []
    for field in fields:
        sense = meaning(field.name, bool(field.suffix))
        chosen = column is not None and same_name(field.name, column)
        if field.name in kept:
            continue
        if field.name == COUNT or (sense.role == "step" and not chosen):
            counters.append((sense.score, field))
        elif chosen or (sense.role == "time" and column is None):
            timers.append((sense.score, field))
        elif timer_unit(field.name, bool(field.suffix)):
            work_timers.append(field.name)
        elif sense.role not in ("total", "epoch", "data", "pass", "time"):
            continue
        kept[field.name] = field
    counter = max(counters, key=lambda each: each[0], default=(0, None))[1]
    timer = max(timers, key=lambda each: each[0], default=(0, None))[1]
    if timer and (covered := _covered(gaps, timer)):
        kept = {name: each for name, each in kept.items() if each.place != covered.place}
        kept[COVERED] = covered
    bare = [field for field in fields if not field.name and timer and field.place < timer.place]
    lead = counter or timer
    first = min((field.place for _, field in counters), default=lead.place if lead else 0)
    after = [field.name for field in fields if field.place > first and field.name != TOTAL]
    text = " ".join(gaps)
    return Shape(
        fields=tuple(kept.values()),
        names=tuple(field.name for field in fields if field.name not in ("", COUNT, TOTAL)),
        bare=() if counter else tuple(field.place for field in bare[:4]),
        counter=counter and " ".join(split_words(counter.name)[-1:]),
        timer=timer and timer.name,
        is_other_loop=is_other_loop(" ".join(gaps[: first + 1])),
        is_training=not {"loss", "train", "training", "epoch"}.isdisjoint(split_words(text)),
        next_label=after[0] if after else "",
        work=other_work(text),
        work_timers=tuple(work_timers),
        epoch=next((name for name in kept if meaning(name).role == "epoch"), None),
    )


def _name_fields(gaps: tuple[str, ...]) -> list[Field]:
    fields: list[Field] = []
    before, promised = gaps[0], ""
    for index, after in enumerate(gaps[1:]):
        name, suffix = _label(before), ""
        after = _BRACKETED.sub(r" \1", after)
        match = _SUFFIX.match(after)
        if promised and name in ("", "is", "was") and not _OUT_OF.fullmatch(gaps[index]):
            name, promised = promised, ""
        elif not match and index < len(gaps) - 2 and (words := _time_for_step(name, before)):
            promised, name = words
        role = meaning(name).role
        if match and role == "step" and any(_is_counter(field.name) for field in fields):
            name, role = f"{name} time", "time"  # the second "step" of "step 5, step: 31 ms"
        if role == "data" and name.startswith("time (") and after.strip() == "(":
            name, role = "time", "time"  # "time (data): 0.31 (0.01)"
        if match and _is_own_suffix(match, role, is_last=index == len(gaps) - 2):
            suffix, after = match[0].strip(), after[match.end() :]
            if match["per"] or match["rate"]:
                name = f"{name or 'time'} per step"
            name = name or _name_after(after, is_last=index == len(gaps) - 2) or "unnamed"
        elif role == "time" and re.match(r"m\b", after):
            suffix, after = "min", after[1:]
        elif after.startswith("batch:"):  # the word follows its number
            name = COUNT
        elif after.startswith("epoch"):
            name = "epoch"
        elif index and _OUT_OF.fullmatch(gaps[index]):
            name = TOTAL if _is_counter(fields[-1].name) else ""
        elif _OUT_OF.fullmatch(after) and index < len(gaps) - 2:
            if role not in ("step", "epoch", "time", "data") and _is_progress(name, fields):
                name, fields = COUNT, _with_epoch(fields)
        elif role == "step" and name.lower() == "batch" and after.strip() == "(":
            name += " time"  # "Batch 0.818 (0.902)"
        unsmoothed = after.strip() == "(" and index < len(gaps) - 2
        fields.append(Field(name, index, suffix, unsmoothed))
        before = after if suffix else _OTHER_SUFFIX.sub("", after, count=1)
    return fields


def _name_after(gap: str, *, is_last: bool) -> str:
    """The "left" of "12s left, ", but not the "loss" of "12s loss 0.3"."""
    match = _NAME_AFTER.match(gap)
    return f"{match[1]} time" if match and (is_last or match["end"] is None) else ""


def _covered(gaps: tuple[str, ...], timer: Field) -> Field | None:
    """The 20 of "20 steps took 5 s" or "5 s / 20 steps", unless the line speaks of a mean."""
    at = timer.place
    if at and (match := _STEPS.match(gaps[at])) and match["took"] is not None:
        return None if tells_of_one_step(gaps[at - 1]) else Field(COVERED, at - 1)
    if at + 2 < len(gaps) and _OVER.fullmatch(gaps[at + 1]) and _STEPS.match(gaps[at + 2]):
        return None if tells_of_one_step(timer.name) else Field(COVERED, at + 1)
    return None


def _time_for_step(name: str, gap: str) -> tuple[str, str] | None:
    """In "Time for step 5: 0.3", the time's name comes before the step's."""
    match = _TIME_FOR.fullmatch(name) if gap.rstrip(" #").endswith(name) else None
    if match and (meaning(match["time"]).role, meaning(match["step"]).role) == ("time", "step"):
        return match["time"], match["step"]
    return None


def _is_own_suffix(match: re.Match[str], role: str | None, *, is_last: bool) -> bool:
    """In "loss 2.1 ms/batch 706" the unit is the name of the next number."""
    if not match[0].startswith(" ") or role in ("time", "data"):
        return True
    return role != "step" and (is_last or bool(match.string[match.end() :].strip()))


def _is_counter(name: str) -> bool:
    return name == COUNT or meaning(name).role == "step"


def _is_progress(name: str, earlier: list[Field]) -> bool:
    """Whether an "N/M" with that name before it counts steps."""
    if not any(field.name == TOTAL for field in earlier):
        return True
    # Of "[3/300][10/1251]", the first counts epochs.
    roles = {meaning(field.name).role for field in earlier}
    return not name and not roles & {"step", "time", "epoch"}


def _with_epoch(earlier: list[Field]) -> list[Field]:
    """Names the 3 of "Train: 3 [10/500]" or of "[3/300][10/500]"."""
    fields = [field for field in earlier if field.name != TOTAL]
    for place, field in enumerate(fields):
        if field.name == COUNT or (
            field is fields[-1] and split_words(field.name)[-1:] == ("train",)
        ):
            fields[place] = field._replace(name="epoch")
    return fields


def _label(gap: str) -> str:
    text = _WRAPPER.sub("", gap[-80:]).rstrip(" \t:=[(\"'#~-").replace('"', "").replace("'", "")
    label = _SEPARATOR.split(text)[-1].strip(" []")
    label = re.sub(r"\(train\)$", "", label)  # "Iter(train) [10/500]"
    return label.lstrip("(/:") if split_words(label) else ""
