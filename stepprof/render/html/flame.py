"""Stack samples as trees: the time of a slow step beside that of a normal one."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stepprof.analysis.labels import library_frame
from stepprof.analysis.units import counted, place
from stepprof.recording.frames import Frame, Stack
from stepprof.recording.model import OUTSIDE, Bools, Floats
from stepprof.render import phrases
from stepprof.render.html.steps import Ranks, Steps

MIN_SHARE = 0.002  # a narrower box would not be two pixels wide
MAX_DEPTH = 40
MAX_FINDINGS = 8


@dataclass
class Node:
    slow: float = 0.0
    normal: float = 0.0
    children: dict[Frame, "Node"] = field(default_factory=dict)


def flame_graphs(ranks: Ranks) -> list[dict[str, Any]]:
    graphs = []
    for name, steps, slow, normal in _list_contrasts(ranks):
        root = _grow(steps, slow, normal)
        if root.children:
            graphs.append(
                {
                    "name": phrases.plain(name),
                    "slow": counted(int(slow.sum()), "slow step") if slow.any() else None,
                    "normal": counted(int(normal.sum()), "normal step"),
                    "root": _write(
                        root, root, {"name": "one step", "label": "one step", "user": True}
                    ),
                }
            )
    return graphs


def _list_contrasts(ranks: Ranks) -> Iterator[tuple[str, Steps, Bools, Bools]]:
    shown, report = ranks.shown, ranks.shown.report
    for number, finding in enumerate(report.findings[:MAX_FINDINGS], 1):
        steps = ranks.at_fault(finding)
        rows, slow = steps.find_rows(finding.steps), np.zeros(len(steps.seconds), bool)
        normal = steps.normal.copy()
        if finding.is_spike:
            slow[rows] = True
        elif finding.pattern in ("shift", "drift") and len(rows):
            # A drift's last quarter stands against its first.
            quarter = (len(slow) - rows[0]) // 4 if finding.pattern == "drift" else 0
            slow[rows[0] + 3 * quarter :] = normal[rows[0] + 3 * quarter :]
            normal[rows[0] + quarter :] = False
        if slow.any() and normal.any():
            yield f"{number}. {phrases.title(finding, report)}", steps, slow, normal
    yield "All slow steps" if shown.slow.any() else "All steps", shown, shown.slow, shown.normal


def _grow(steps: Steps, slow: Bools, normal: Bools) -> Node:
    untraced = slow & (steps.own_s == 0)
    sides = untraced if untraced.any() else slow, normal
    means = [_mean_by_stack(steps, side) for side in sides]
    root = Node()
    for number in np.flatnonzero(means[0] + means[1]):
        path = [root]
        for frame in _fold(steps.timeline.stacks[number]):
            path.append(path[-1].children.setdefault(frame, Node()))
        for node in path:
            node.slow += float(means[0][number])
            node.normal += float(means[1][number])
    if root.children:  # time that no stack covers shows as a gap below the root
        whole = [float(steps.seconds[side].mean()) if side.any() else 0.0 for side in sides]
        root.slow, root.normal = max(root.slow, whole[0]), max(root.normal, whole[1])
    return root


def _mean_by_stack(steps: Steps, chosen: Bools) -> Floats:
    samples = steps.timeline.samples
    wanted = (samples["thread"] == 0) & (samples["row"] != OUTSIDE) & chosen[samples["row"]]
    stacks, seconds = samples["stack"][wanted], samples["seconds"][wanted]
    sums = np.bincount(stacks, seconds, len(steps.timeline.stacks))
    # A sample stands for the time since the one before it, which may be in an earlier step.
    excess = max(sums.sum() / (steps.seconds[chosen].sum() or np.inf), 1)
    return sums / float(excess * max(int(chosen.sum()), 1))


def _fold(stack: Stack) -> Stack:
    """The user's frames; and of the library below them, the telling frame and the innermost."""
    frames = [frame for frame in stack if frame.user]
    if stack and not stack[-1].user:
        inside = filter(None, [library_frame(stack), stack[-1]])
        frames += dict.fromkeys(frame._replace(line=0) for frame in inside)
    return tuple(frames if len(frames) <= MAX_DEPTH else frames[:5] + frames[5 - MAX_DEPTH :])


def _write(node: Node, root: Node, label: dict[str, Any]) -> dict[str, Any]:
    children = [
        _write(child, root, _label(frame))
        for frame, child in sorted(node.children.items())
        if child.slow > MIN_SHARE * root.slow or child.normal > MIN_SHARE * root.normal
    ]
    return {**label, "slow": node.slow, "normal": node.normal, "children": children}


def _label(frame: Frame) -> dict[str, Any]:
    name = phrases.location(frame)
    if not frame.user:  # all lines of a library's function make one box
        name = name.replace(":0 in ", " in ")
    texts = {"name": name, "code": frame.source, "label": frame.source or frame.function}
    texts["place"] = place(frame) if frame.user else os.path.basename(frame.file)
    return {"user": frame.user, **{key: phrases.plain(text) for key, text in texts.items()}}
