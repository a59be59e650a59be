"""From spans to steps."""

from dataclasses import replace

import numpy as np

from stepprof.steps import calls, edges
from stepprof.steps.evaluation import is_named_evaluation
from stepprof.steps.finder import SETTLED_STEPS, StepFinder
from stepprof.steps.marks import AnnouncedRule
from stepprof.steps.spans import Bools, Floats, Ints, OtherLoop, Spans, Steps

MIN_OTHER_TURNS = 16
MIN_LATER_SHARE, MIN_VALIDATION_SHARE = 0.2, 2 / 3  # Of the time of all steps.
MAX_LATER_LOOPS = 8


def cut(spans: Spans, step_on: str | None = None, is_marked: bool = True) -> Steps:
    """`step_on` names what a step is. Unless it `is_marked`, the run's own marks are ignored."""
    if step_on is not None and not is_marked:
        is_item = spans.kind == calls.ITEM
        spans = spans.select((spans.kind < calls.ITEM) | is_item)
        spans = replace(spans, calls=[_as_fetch(each) for each in spans.calls])
    finder = StepFinder(step_on, is_marked)
    steps = _cut_one_loop(spans, finder)
    if finder.is_guessing and len(steps):
        _note_earlier_loop(spans, steps)
        for _ in range(MAX_LATER_LOOPS):
            if not _add_later_loop(spans, steps):
                break
    return steps


def _cut_one_loop(spans: Spans, finder: StepFinder) -> Steps:
    _feed(spans.select(_is_heard(spans)), finder)
    found, rule = finder.starts, finder.rule
    starts = np.array(found.times, float)
    gaps = edges.gaps_before(spans, starts)
    numbers = _number(spans, starts)
    starts = edges.move_to_top_of_loop(starts, gaps, found.anchors, spans.sightings)
    ends = np.append(starts[1:], np.inf)[: len(starts)]
    if type(rule) is AnnouncedRule:
        ends = np.minimum(ends, _announced_ends(spans, starts))
    if len(ends) and np.isinf(ends[-1]) and rule.complete:
        usual_gap = float(np.median(gaps[1:])) if len(gaps) > 1 else 0.0
        end, has_left = edges.end_of_last_step(spans, starts[-1], rule.anchor, usual_gap)
        leaves = spans.start[(spans.kind == calls.LEAVE) & (spans.start >= starts[-1])]
        if len(leaves):
            ends[-1] = leaves[-1]
        elif has_left or spans.until is not None:  # Else it is still running.
            ends[-1] = end
    kept = np.isfinite(ends)
    learns_until = np.inf if rule.learns else -np.inf
    return Steps(starts[kept], ends[kept], numbers[kept], rule.description, learns_until)


def _announced_ends(spans: Spans, starts: Floats) -> Floats:
    """A step ends at a pause, and at the next one's start even if that came to nothing."""
    takeovers = spans.start[spans.kind == calls.TRAINER]
    takeovers = takeovers - edges.gaps_before(spans, takeovers)  # Its set-up is no part of a step.
    marks = spans.start[np.isin(spans.kind, (calls.PAUSE, calls.NUMBERED))]
    ends = np.sort(np.concatenate([takeovers, marks, [np.inf]]))
    return np.asarray(ends[np.searchsorted(ends, starts, "right")])


def _is_heard(spans: Spans) -> Ints:
    """A closure's passes are part of their update."""
    update_ends = np.where(spans.kind == calls.UPDATE, spans.end, -np.inf)
    in_update = spans.start < np.append(-np.inf, np.maximum.accumulate(update_ends))[:-1]
    is_heard = spans.of_calls([each.is_heard for each in spans.calls])
    return np.flatnonzero(is_heard & (~in_update | (spans.kind >= calls.ITEM)))


def _feed(spans: Spans, finder: StepFinder) -> None:
    """Once the same calls have made a step many times over, their repeats are cut in one go."""
    call, start, end, value = (
        each.data for each in (spans.call, spans.start, spans.end, spans.value)
    )
    starts, index = finder.starts, 0
    last_cut = length = alike = corrections = 0
    while index < len(call):
        heard = spans.calls[call[index]]
        opens = finder.hear(heard, start[index], value[index])
        if heard.kind == calls.UPDATE and finder.step_on is not None:
            finder.hear_end_of_update(heard, end[index])
        if opens:
            is_alike = index - last_cut == length and starts.corrections == corrections
            alike, length = alike + 1 if is_alike else 0, index - last_cut
            corrections = starts.corrections
            if alike >= SETTLED_STEPS:
                # Two steps are left to the finder, to bring the times that it keeps up to date.
                repeats = _repeats(spans.call, index - SETTLED_STEPS * length, length)
                skipped = max(repeats - SETTLED_STEPS - 3, 0)
                cuts = index + length * np.arange(1, skipped + 1)
                starts.times += spans.start[cuts].tolist()
                starts.anchors += starts.anchors[-1:] * skipped
                starts.current = starts.times[-1]
                index, alike = index + skipped * length, 0
            last_cut = index
        index += 1


def _repeats(call: Ints, first: int, length: int) -> int:
    """How many times in a row the `length` calls from `first` on are made."""
    size = 4 * SETTLED_STEPS * length
    while True:
        window = call[first : first + size]
        differing = np.flatnonzero(window[length:] != window[:-length])
        if len(differing) or len(window) < size:
            return (int(differing[0]) + length if len(differing) else len(window)) // length
        size *= 4


def _number(spans: Spans, starts: Floats) -> Ints:
    """An announced number carries on to the steps after it."""
    numbers = np.arange(len(starts), dtype=np.int64)
    announced = spans.select(spans.kind == calls.NUMBERED)
    announced = announced.select(np.isin(announced.start, starts))
    rows = np.searchsorted(starts, announced.start, "right") - 1
    offsets = np.append(0, announced.value.astype(np.int64) - rows)
    return np.asarray(numbers + offsets[np.searchsorted(rows, numbers, "right")])


def _as_fetch(call: calls.Call) -> calls.Call:
    if call.kind != calls.ITEM:
        return call
    return calls.Call(calls.FETCH, call.place, call.owner, call.role, call.offset)


def _other_loop(spans: Spans, is_later: bool) -> tuple[Steps, OtherLoop] | None:
    turns = _cut_one_loop(spans, StepFinder())
    if len(turns) < MIN_OTHER_TURNS:
        return None
    in_turns = spans.call[(turns.rows(spans.start) >= 0) & (spans.kind <= calls.COMPILED)]
    place = spans.calls[int(np.bincount(in_turns).argmax())].place
    return turns, OtherLoop(place, len(turns), float((turns.end - turns.start).sum()), is_later)


def _note_earlier_loop(spans: Spans, steps: Steps) -> None:
    earlier = replace(spans.select(spans.end < steps.start[0]), until=float(steps.start[0]))
    if found := _other_loop(earlier, is_later=False):
        steps.other_loops.append(found[1])


def _add_later_loop(spans: Spans, steps: Steps) -> bool:
    """A loop that follows and takes much of the run has steps too. Any other is only noted."""
    is_later = spans.start >= steps.end[-1]
    found = _other_loop(spans.select(is_later), is_later=True)
    if found is None:
        return False
    turns, loop = found
    least = MIN_VALIDATION_SHARE if _may_validate(spans, is_later, loop) else MIN_LATER_SHARE
    if loop.seconds < least * (loop.seconds + float((steps.end - steps.start).sum())):
        steps.other_loops.append(loop)
        return False
    steps.later_loops.append(len(steps))
    steps.learns_until = min(steps.learns_until, float(steps.end[-1]))
    steps.description += f", and from step {len(steps)} {turns.description}"
    steps.numbers = np.append(steps.numbers, turns.numbers + len(steps))
    steps.start, steps.end = np.append(steps.start, turns.start), np.append(steps.end, turns.end)
    return True


def _may_validate(spans: Spans, is_later: Bools, loop: OtherLoop) -> bool:
    """It is named so, it ran during training, or it feeds the trained model from a loader."""
    validates = (spans.kind == calls.FORWARD) & (spans.role == calls.VALIDATION)
    earlier = np.unique(spans.call[validates & ~is_later]).tolist()
    reads_loader = (spans.kind[is_later] == calls.FETCH).any() and validates[is_later].any()
    ran_before = any(spans.calls[each].place.path[-2:] == loop.place.path[-2:] for each in earlier)
    return bool(reads_loader or ran_before or is_named_evaluation(loop.place))
