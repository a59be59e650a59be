"""Where Dynamo cut its graph, and why, without the values that its messages quote."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from stepprof.capture.core.stacks.sites import Site

MAX_REASON = 100
# Dynamo's older messages go on with the values in question, which follow a bracket or a colon.
_FIXED_WORDS = re.compile(r"[A-Za-z_][A-Za-z_. /-]*")
_BLANK_CODE = compile("", "", "exec")

Lines = tuple[tuple[str, int, str], ...]  # Each has a file, a line and a function.


class Break(NamedTuple):
    lines: Lines
    reason: str


def read_break(message: str, stack: Iterable[Any] | None) -> Break:
    """`stack` holds `FrameSummary` objects, the outermost first."""
    lines = tuple((each.filename, each.lineno or 0, each.name) for each in stack or ())
    return Break(lines, describe_reason(message))


def describe_reason(message: str) -> str:
    if message.startswith("generic_jump"):
        return "Data-dependent branching"
    if message.startswith("step_unsupported"):
        return "Unsupported Python code"
    title, _, rest = message.partition("\n")
    if not rest.lstrip().startswith("Explanation:"):  # Only such a title is free of context.
        words = _FIXED_WORDS.match(title)
        title = words[0] if words else "Unknown"
    return title.strip()[:MAX_REASON]


def site_of(lines: Lines) -> Site | None:
    codes = [(_BLANK_CODE.replace(co_filename=file, co_name=name), n) for file, n, name in lines]
    return Site(tuple(codes), 0, frozenset()) if codes else None
