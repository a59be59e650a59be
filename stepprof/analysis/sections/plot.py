"""Pictures that a section can carry. They say what their numbers mean, and not how they look."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from stepprof.recording.model import Floats


class Unit(Enum):
    NUMBER = auto()
    SECONDS = auto()
    BYTES = auto()
    FLOPS_PER_S = auto()
    SHARE = auto()  # A number between 0 and 1.


class Axis(NamedTuple):
    label: str
    unit: Unit
    is_logarithmic: bool = False  # Values that are not above zero are then left out.


class Series(NamedTuple):
    name: str
    values: Floats | Sequence[float]  # What is not known is NaN.


class Point(NamedTuple):
    name: str
    x: float
    y: float
    group: str = ""  # The points of one group share a colour, which the legend names.


class Level(NamedTuple):
    """A named line across a plot. The axis is made long enough to show it."""

    name: str
    value: float


@dataclass(frozen=True, kw_only=True)
class _Plot:
    title: str
    y: Axis
    limits: Sequence[Level] = ()  # They are values of `y`, such as what the card can do or hold.
    subtitle: str = ""
    hint: str = ""  # A sentence on how to read it.
    anchor: str = ""  # The id that a link can name. The page must not have it already.


@dataclass(frozen=True, kw_only=True)
class StepPlot(_Plot):
    """Lines on the axis of the step times. Where steps must be merged, the greatest value shows."""

    series: Sequence[Series]  # Each has one value for each row of the shown timeline.

    @property
    def is_empty(self) -> bool:
        return not any(len(each.values) for each in self.series)


@dataclass(frozen=True, kw_only=True)
class AreaPlot(_Plot):
    """The parts of a whole, stacked with the first at the bottom. A value holds until the next."""

    x: Axis
    positions: Floats | Sequence[float]  # They are values of `x`, in rising order.
    series: Sequence[Series]  # Each has one value for each position.
    marks: Sequence[Level] = ()  # They are values of `x`, such as where a phase begins.

    @property
    def is_empty(self) -> bool:
        return not (len(self.positions) and self.series)


@dataclass(frozen=True, kw_only=True)
class ScatterPlot(_Plot):
    x: Axis
    points: Sequence[Point]  # Where names would overlap, the earlier point keeps its own.

    @property
    def is_empty(self) -> bool:
        return not self.points


Plot = StepPlot | AreaPlot | ScatterPlot
