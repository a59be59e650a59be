"""The modules as a tree, in which repeats that take alike times are folded into one branch."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from stepprof.analysis.figures.modules import ModuleRow, add_up

ALIKE_RATIO = 2.0
NEGLIGIBLE_SHARE = 0.005  # Times that differ by less than this share of the model's are alike.
MAX_DEPTH = 32
_INDEX = re.compile(r"(?<![^.])[0-9]{1,9}(?![^.])")

Indices = tuple[int, ...]
Seconds = Callable[[ModuleRow], float]


class Branch(NamedTuple):
    """`total` is named for its members, as `blocks.*` or, for only some, as `blocks.{0-2,5}`."""

    total: ModuleRow
    members: list[ModuleRow]
    parts: list["Branch"]  # What its members hold, the costliest first.


def grow_module_tree(modules: list[ModuleRow], seconds: Seconds) -> list[Branch]:
    """`seconds` gives the time by which modules are ranked and judged alike."""
    return _Grower(modules, seconds).grow()


class _Grower:
    def __init__(self, modules: list[ModuleRow], seconds: Seconds) -> None:
        self._seconds = seconds
        self._children: dict[ModuleRow | None, list[ModuleRow]] = defaultdict(list)
        # The numbers that follow each beginning of a name, as 0 and 1 follow `blocks.`.
        self._numbers: dict[tuple[str, str], set[int]] = defaultdict(set)
        by_name = {(each.model, each.name): each for each in modules}
        for each in modules:
            # The items of a container that is never called count as its owner's.
            holders = (by_name.get((each.model, name)) for name in _holder_names(each.name))
            self._children[next(filter(None, holders), None)].append(each)
            for index in _INDEX.finditer(each.name):
                self._numbers[each.model, each.name[: index.start()]].add(int(index[0]))
        self._negligible_s = NEGLIGIBLE_SHARE * sum(map(seconds, self._children[None]))

    def grow(self, holders: Iterable[ModuleRow | None] = (None,), depth: int = 0) -> list[Branch]:
        kinds: dict[tuple[str, ...], list[ModuleRow]] = defaultdict(list)
        for holder in holders if depth < MAX_DEPTH else ():
            for each in self._children[holder]:
                kinds[each.model, _INDEX.sub("*", each.name), each.type].append(each)
        branches = [
            Branch(add_up(self._name(group), group), group, self.grow(group, depth + 1))
            for repeats in kinds.values()
            for alike in self._split_by_time(repeats)
            for group in _split_into_grids(alike)
        ]
        return sorted(branches, key=lambda each: -self._seconds(each.total))

    def _split_by_time(self, repeats: list[ModuleRow]) -> list[list[ModuleRow]]:
        groups: list[list[ModuleRow]] = []
        least_s = math.inf
        for each in sorted(repeats, key=self._seconds, reverse=True):
            if (seconds := self._seconds(each)) < least_s:
                groups.append([])
                least_s = min(seconds / ALIKE_RATIO, seconds - self._negligible_s)
            groups[-1].append(each)
        return groups

    def _name(self, group: list[ModuleRow]) -> str:
        first, *pieces = _INDEX.split(group[0].name)
        places = zip(*(_INDEX.finditer(each.name) for each in group), strict=True)
        for indices, piece in zip(places, pieces, strict=True):
            numbers = {int(index[0]) for index in indices}
            beginnings = {index.string[: index.start()] for index in indices}
            is_all = all(self._numbers[group[0].model, each] == numbers for each in beginnings)
            first += ("*" if is_all and len(numbers) > 1 else _write_numbers(numbers)) + piece
        return first


def _holder_names(name: str) -> Iterator[str]:
    """Those of the modules that would hold this one, from the innermost to the model's."""
    while name:
        name = name.rpartition(".")[0]
        yield name


def _split_into_grids(modules: list[ModuleRow]) -> list[list[ModuleRow]]:
    """A name lists the numbers at each of its places, so a group must have every combination."""
    by_indices = {tuple(map(int, _INDEX.findall(each.name))): each for each in modules}
    if len(by_indices) < len(modules):  # The program has given names such as `1` and `01`.
        return [[each] for each in modules]
    return [[by_indices[each] for each in grid] for grid in _find_grids(sorted(by_indices))]


def _find_grids(indices: list[Indices]) -> Iterator[list[Indices]]:
    if len(indices) == 1:
        yield indices
        return
    firsts_by_rests: dict[tuple[Indices, ...], list[int]] = defaultdict(list)
    for first, same in groupby(indices, key=lambda each: each[0]):
        firsts_by_rests[tuple(each[1:] for each in same)].append(first)
    for rests, firsts in firsts_by_rests.items():
        for grid in _find_grids(list(rests)):
            yield [(first, *rest) for first in firsts for rest in grid]


def _write_numbers(numbers: set[int]) -> str:
    """As in `3`, `{0-2,5}` or `{0,2,…,22}`."""
    ordered = sorted(numbers)
    if len(ordered) == 1:
        return str(ordered[0])
    stride = ordered[1] - ordered[0]
    if (
        stride > 1
        and len(ordered) > 4
        and ordered == list(range(ordered[0], ordered[-1] + 1, stride))
    ):
        return f"{{{ordered[0]},{ordered[1]},…,{ordered[-1]}}}"
    texts = []
    for _, pairs in groupby(enumerate(ordered), key=lambda pair: pair[1] - pair[0]):
        run = [str(number) for _, number in pairs]
        texts += run if len(run) < 3 else [f"{run[0]}-{run[-1]}"]
    return f"{{{','.join(texts)}}}"
