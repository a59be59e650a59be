"""The ledger as trees: the time of a slow step beside that of a normal one."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from stepprof.analysis.ledger import Ledger, book
from stepprof.analysis.run.labels import library_frame
from stepprof.analysis.units import counted, place, sampled_duration
from stepprof.recording.frames import Frame, Stack
from stepprof.recording.model import Bools, Ints
from stepprof.render import phrases
from stepprof.render.marked_steps import MarkedRanks, MarkedSteps

MIN_SHARE = 0.002  # A narrower box would not be two pixels wide.
MAX_DEPTH = 40
MAX_FINDINGS = 8


class Figure(NamedTuple):
    seconds: float = 0.0
    text: str | None = None  # It is None where the samples support no digit.
    error_s: float = 0.0


@dataclass
class Node:
    slow: Figure = field(default_factory=Figure)
    normal: Figure = field(default_factory=Figure)
    children: dict[Frame, "Node"] = field(default_factory=dict)


class Contrast(NamedTuple):
    name: str
    steps: MarkedSteps
    slow: Bools
    normal: Bools
    lines: frozenset[Frame] = frozenset()  # Those of a finding that is in every step.


def flame_graphs(ranks: MarkedRanks) -> list[dict[str, Any]]:
    ledger_of = cache(lambda steps: book(steps.run, _fold))
    graphs = []
    contrasts = _list_contrasts(ranks) if ranks.shown.timeline.stacks else ()
    for name, steps, slow, normal, lines in contrasts:
        untraced = slow & ~steps.run.traced
        sides = np.flatnonzero(untraced if untraced.any() else slow), np.flatnonzero(normal)
        root = _grow(ledger_of(steps), *sides)
        tree = _write(root, root, {"name": "one step", "label": "one step", "user": True}, lines)
        if tree["children"]:
            graphs.append(
                {
                    "name": phrases.plain(name),
                    "slow": counted(int(slow.sum()), "slow step") if slow.any() else None,
                    "normal": counted(int(normal.sum()), "normal step"),
                    "root": tree,
                }
            )
    return graphs


def _list_contrasts(ranks: MarkedRanks) -> Iterator[Contrast]:
    shown, report = ranks.shown, ranks.shown.report
    for number, finding in enumerate(report.findings[:MAX_FINDINGS], 1):
        steps = ranks.at_fault(finding)
        rows, slow = steps.find_rows(finding.steps), np.zeros(len(steps.seconds), bool)
        normal = steps.normal.copy()
        if finding.is_spike:
            slow[rows] = True
        elif finding.pattern in ("shift", "drift") and len(rows):
            # A drift's last quarter is compared with its first.
            quarter = (len(slow) - rows[0]) // 4 if finding.pattern == "drift" else 0
            slow[rows[0] + 3 * quarter :] = normal[rows[0] + 3 * quarter :]
            normal[rows[0] + quarter :] = False
            if finding.faster:
                slow, normal = ~steps.run.traced, slow
                slow[0], slow[rows[0] :] = False, False
        name = f"{number}. {phrases.title(finding, report)}"
        if finding.pattern == "every_step":
            lines = filter(None, [finding.site, *finding.lines, *finding.together_with])
            yield Contrast(name, steps, slow, normal, frozenset(lines))
        elif slow.any() and normal.any():
            yield Contrast(name, steps, slow, normal)
    name = "All slow steps" if shown.slow.any() else "All steps"
    yield Contrast(name, shown, shown.slow, shown.normal)


def _grow(ledger: Ledger, slow: Ints, normal: Ints) -> Node:
    """Time that has no stack shows as a gap below the root."""
    stacks, nodes = [account.stack for account in ledger.accounts], dict[Stack, Node]()
    for depth in range(max(map(len, stacks), default=0) + 1):
        paths: dict[Stack, int] = {}
        groups = np.array([paths.setdefault(each[:depth], len(paths)) for each in stacks], np.int64)
        sides = [ledger.figures(rows, groups) for rows in (slow, normal)]
        for path, number in paths.items():
            if len(path) == depth:
                # A whole step is timed, whatever the samples say of its parts.
                pairs = [(float(s[number]), errors[number] if path else 0.0) for s, errors in sides]
                figures = [Figure(s, sampled_duration(s, error), error) for s, error in pairs]
                nodes[path] = Node(slow=figures[0], normal=figures[1])
                if path:
                    nodes[path[:-1]].children[path[-1]] = nodes[path]
    return nodes.get((), Node())


def _fold(stack: Stack) -> Stack:
    """Keep the user's frames, and of a library only the frame that names it and the innermost."""
    frames = [frame for frame in stack if frame.user]
    if stack and not stack[-1].user:
        inside = filter(None, [library_frame(stack), stack[-1]])
        frames += dict.fromkeys(frame._replace(line=0) for frame in inside)
    return tuple(frames if len(frames) <= MAX_DEPTH else frames[:5] + frames[5 - MAX_DEPTH :])


def _write(
    node: Node, root: Node, label: dict[str, Any], lines: frozenset[Frame]
) -> dict[str, Any]:
    def shows(figure: Figure, of_step: Figure) -> bool:
        return figure.text is not None and figure.seconds > MIN_SHARE * of_step.seconds

    children = [
        _write(child, root, {**_label(frame), "blamed": frame in lines}, lines)
        for frame, child in sorted(node.children.items())
        if shows(child.slow, root.slow) or shows(child.normal, root.normal)
    ]
    seconds = {"slow": node.slow.seconds, "normal": node.normal.seconds}
    texts = {"slow": node.slow.text, "normal": node.normal.text}
    return {**label, **seconds, "texts": texts, "extra": _extra_share(node), "children": children}


def _extra_share(node: Node) -> float:
    """The part of a box's time in slow steps that is extra, beyond the error of sampling."""
    slow, normal = node.slow, node.normal
    if slow.text is None or not slow.seconds:
        return 0.0
    extra_s = slow.seconds - normal.seconds - math.hypot(slow.error_s, normal.error_s)
    return round(max(extra_s / slow.seconds, 0.0), 3)


def _label(frame: Frame) -> dict[str, Any]:
    name = phrases.location(frame)
    if not frame.user:  # all lines of a library's function make one box
        name = name.replace(":0 in ", " in ")
    texts = {"name": name, "code": frame.source, "label": frame.source or frame.function}
    texts["place"] = place(frame) if frame.user else os.path.basename(frame.file)
    return {"user": frame.user, **{key: phrases.plain(text) for key, text in texts.items()}}
