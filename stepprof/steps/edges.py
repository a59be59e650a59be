"""Places the start and the end of a step where no span marks them, from what the sampler saw."""

import numpy as np

from stepprof.steps.calls import EXHAUSTED, FETCH, ITEM, SHUTDOWN, Place
from stepprof.steps.spans import Floats, Sightings, Spans

MIN_MOVE_S = 0.01
SAMPLING_SLACK_S = 0.03


def gaps_before(spans: Spans, starts: Floats) -> Floats:
    """The time without any span before each start."""
    is_work = spans.kind <= ITEM
    ends = np.append(-np.inf, np.maximum.accumulate(spans.end[is_work]))
    gaps = starts - ends[np.searchsorted(spans.start[is_work], starts, "left")]
    return np.where(np.isfinite(gaps), np.maximum(gaps, 0), 0.0)


def move_to_top_of_loop(
    starts: Floats, gaps: Floats, anchors: list[Place | None], seen: Sightings
) -> Floats:
    """A stall at the top of the loop comes before the step's first span, yet is part of it."""
    moved = starts.copy()
    before = np.append(np.zeros(2), gaps)
    usual = np.minimum(before[:-2], before[1:-1])
    for row in np.flatnonzero(gaps > usual + MIN_MOVE_S).tolist():
        anchor, now = anchors[row], starts[row]
        if anchor is None or not row:
            continue
        since = max(now - gaps[row], starts[row - 1])
        head, tail = _last_seen(seen, anchor, since, now)
        if head is None or (tail is not None and head <= tail):
            continue
        at = since + usual[row] if tail is None else max(tail, since + usual[row])
        slack = MIN_MOVE_S if tail is None else SAMPLING_SLACK_S
        if now - at > usual[row] + slack:
            moved[row] = at
    return moved


def end_of_last_step(
    spans: Spans, start: float, anchor: Place | None, usual_gap: float
) -> tuple[float, bool]:
    """Its end, and whether the program was seen to leave its loop.

    What follows the loop, such as a final save or the end of a loader's workers, is no part of the
    step. The sampler may have missed a short tail, so that is taken to be as long as usual.
    """
    own = spans.select(slice(np.searchsorted(spans.start, start), None))
    own = own.select(own.kind <= ITEM)
    count = len(own)
    if anchor is not None and count:
        in_loop = [c.place.key == anchor.key or c.place.shares_loop(anchor) for c in spans.calls]
        count = int(np.flatnonzero(own.of_calls(in_loop)).max(initial=-1)) + 1
    is_stop = (own.kind == FETCH) & np.isin(own.role, (EXHAUSTED, SHUTDOWN))
    count = int(np.flatnonzero(~is_stop[:count]).max(initial=-1)) + 1
    since = float(own.end[:count].max(initial=start))
    later = own.start[count:][own.start[count:] >= since]
    limit = float(later[0]) if len(later) else np.inf if spans.until is None else spans.until
    seen = [] if anchor is None else _last_seen(spans.sightings, anchor, since, limit)
    end = max([since + usual_gap, *(each for each in seen if each is not None)])
    return max(min(end, limit), since), bool(len(later))


def _last_seen(
    seen: Sightings, anchor: Place, since: float, until: float
) -> tuple[float | None, float | None]:
    """When the thread was last seen in the loop above the anchor's line, and below it."""
    head = tail = None
    first, end = np.searchsorted(seen.time, (since, until), "right")
    for index in range(first, end):
        place, time = seen.places[index], float(seen.time[index])
        if not place.shares_loop(anchor):
            continue
        if place.compare(anchor) < 0 and (head is not None or not seen.is_stale[index]):
            head = time
        else:
            tail = time
    return head, tail
