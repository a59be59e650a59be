"""Sets slow steps against normal ones. Causes claim parts of the difference."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from stepprof.analysis.run import Place, Run
from stepprof.recording.frames import Frame, Stack
from stepprof.recording.model import Bools, Event, Floats, Ints

NEIGHBOURS = np.arange(-4, 4)
MAX_KEYS = 48


class Explanation(NamedTuple):
    evidence: str
    fix: str
    stack: Stack = ()


@dataclass
class Claim:
    """A cause's seconds in each unit of a contrast. `explain` words it for some of those units."""

    cause: str
    seconds: Floats
    explain: Callable[[Ints], Explanation]
    lost: Floats | None = None  # None: all of it, as far as the device idled
    waited: Floats | None = None
    silent: bool = False  # another finding tells of it
    period: float | None = None  # where the cause has a beat by its nature, however loose


class Contrast:
    """Each of `rows` is a unit of its own, set against the normal steps around it.

    With a `reference`, the rows are pooled into one unit: their mean against its mean. An empty
    reference sets them against nothing, which finds what every step pays.
    """

    def __init__(self, run: Run, rows: Ints, excess: Floats, reference: Ints | None = None) -> None:
        self.run, self.rows, self.excess = run, rows, excess
        self.pooled = reference is not None
        self.steady = reference is not None and not len(reference)
        self.reference = np.flatnonzero(run.normal) if reference is None else reference
        self.left: Floats = excess.copy()  # not claimed yet
        self.explained_wait: Floats = np.zeros_like(excess)  # in timed calls, for known work
        self._extras: dict[str, Floats] = {}
        self._explained: dict[Frame | None, Floats] = {}

    @classmethod
    def of_means(
        cls, run: Run, rows: Ints, reference: Ints, of: Floats | None = None
    ) -> "Contrast":
        of = run.duration if of is None else of
        excess = of[rows].mean() - (of[reference].mean() if len(reference) else 0)
        return cls(run, rows, np.array([max(excess, 0)]), reference)

    def rows_of(self, units: Ints) -> Ints:
        return self.rows if self.pooled else self.rows[units]

    def value(self, column: Floats) -> Floats:
        return np.array([column[self.rows].mean()]) if self.pooled else column[self.rows]

    def usual(self, column: Floats) -> Floats:
        if self.pooled:
            return np.array([0.0 if self.steady else column[self.reference].mean()])
        if not column.any():
            return np.zeros(len(self.rows))
        middle = len(NEIGHBOURS) // 2
        ordered = np.sort(column[self._neighbours], axis=1)
        return np.asarray(ordered[:, middle - 1] + ordered[:, middle]) / 2

    def extra(self, column: Floats | str) -> Floats:
        if isinstance(column, str):
            if column not in self.run.timeline.counters:
                return np.zeros(len(self.excess))
            if column not in self._extras:
                self._extras[column] = self.extra(self.run.counter(column))
            return self._extras[column].copy()
        return np.maximum(self.value(column) - self.usual(column), 0)

    def extra_by_key(self, rows: Ints, keys: Ints, amounts: Any) -> dict[int, Floats]:
        """For a table with several entries a step: the extra amount of the largest keys."""
        if not len(keys):
            return {}
        count = int(keys.max()) + 1
        usual = self.mean_by_key(self.reference, rows, keys, amounts, count)
        extra = self.mean_by_key(self.rows, rows, keys, amounts, count)
        largest = [int(key) for key in np.argsort(usual - extra)[:MAX_KEYS] if extra[key] > 0]
        if self.pooled:
            return {key: np.array([max(extra[key] - usual[key], 0)]) for key in largest}
        units = np.full(len(self.run.timeline), -1)
        units[self.rows] = np.arange(len(self.rows))
        inside = units[rows] >= 0
        units, keys, amounts = units[rows][inside], keys[inside], amounts[inside]
        return {
            key: np.maximum(
                np.bincount(units, amounts * (keys == key), len(self.rows)) - usual[key], 0
            )
            for key in largest
        }

    def mean_by_key(self, among: Ints, rows: Ints, keys: Ints, amounts: Any, count: int) -> Floats:
        inside = self._mask(among)[rows]
        return np.bincount(keys[inside], amounts[inside], count) / max(len(among), 1)

    def take(self, seconds: Floats) -> Floats:
        """Claim up to `seconds` of what is left."""
        seconds = np.clip(seconds, 0, self.left)
        self.left = self.left - seconds
        return seconds

    def set_aside(self, frame: Frame | None, seconds: Floats) -> None:
        """Samples on this line are accounted for, up to `seconds`."""
        self._explained[frame] = self._explained.get(frame, 0) + seconds

    def by_place(self, *labels: str) -> dict[Place, Floats]:
        """The extra sampled time with these labels that nothing has been found for yet."""
        return {
            place: np.maximum(seconds - self._explained.get(place.frame, 0), 0)
            for place, seconds in self._extra_by_place.items()
            if not labels or place.label in labels
        }

    @cached_property
    def usual_by_place(self) -> dict[Place, float]:
        run = self.run
        rows, seconds = run.samples["row"], run.samples["seconds"]
        means = self.mean_by_key(self.reference, rows, run.sample_places, seconds, len(run.places))
        return dict(zip(run.places, means.tolist(), strict=True))

    def heaviest_stack(self, units: Ints, places: dict[Place, Floats]) -> Stack:
        """The commonest stack of the place that has the most time in these units."""
        totals = {place: seconds[units].sum() for place, seconds in places.items()}
        if not totals or max(totals.values()) <= 0:
            return ()
        run = self.run
        place = run.places.index(max(totals, key=totals.__getitem__))
        samples = run.samples[run.sample_places == place]
        samples = samples[self._mask(self.rows_of(units))[samples["row"]]]
        weights = np.bincount(samples["stack"], samples["seconds"])
        return run.timeline.stacks[int(weights.argmax())] if len(weights) else ()

    def events(self, units: Ints, kind: str) -> list[Event]:
        inside = self._mask(self.rows_of(units))
        return [
            e for e in self.run.timeline.events if e.kind == kind and e.row >= 0 and inside[e.row]
        ]

    def against(self, column: Floats, units: Ints, write: Callable[[float], str]) -> str:
        """`1.0 s (normally 2.1 ms)`, or `1.0 s a step` where nothing is normal."""
        amount = write(float(self.value(column)[units].mean()))
        if self.steady:
            return f"{amount} a step"
        usual = float(self.usual(column)[units].mean())
        return f"{amount} (normally {write(usual) if usual else 'none'})"

    @cached_property
    def _extra_by_place(self) -> dict[Place, Floats]:
        run = self.run
        rows, seconds = run.samples["row"], run.samples["seconds"]
        if not self.pooled and len(rows):
            # A step's first sample also stands for the end of the steps before it.
            sampled = run.timeline.sum_by_row(rows, seconds)
            seconds = seconds * np.minimum(
                run.timeline.duration_s[rows] / (sampled[rows] + 1e-12), 1
            )
        extra = self.extra_by_key(rows, run.sample_places, seconds)
        return {run.places[key]: amounts for key, amounts in extra.items()}

    @cached_property
    def _neighbours(self) -> Ints:
        nearest = np.searchsorted(self.reference, self.rows)[:, None] + NEIGHBOURS
        return np.asarray(self.reference.take(nearest, mode="clip"))

    def _mask(self, rows: Ints) -> Bools:
        mask = np.zeros(len(self.run.timeline), bool)
        mask[rows] = True
        return mask


def total(places: dict[Any, Floats], like: Floats) -> Floats:
    return sum(places.values(), np.zeros_like(like))
