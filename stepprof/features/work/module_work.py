"""Sets each module's operations beside its time."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from stepprof.analysis.figures.modules import ModuleRow
from stepprof.features.work.step_work import CountedOp


@dataclass(eq=False)
class ModuleWork:
    row: ModuleRow
    seconds: float  # Forward and backward, with the modules inside it.
    backward_s: float
    parts: list["ModuleWork"] = field(default_factory=list)
    own_ops: list[CountedOp] = field(default_factory=list)  # Those of none of its parts.

    @property
    def own_s(self) -> float:
        return max(self.seconds - sum(each.seconds for each in self.parts), 0)

    @property
    def ops(self) -> list[CountedOp]:
        return [op for each in self.walk() for op in each.own_ops]

    def walk(self) -> Iterator["ModuleWork"]:
        waiting = [self]
        while waiting:
            yield (module := waiting.pop())
            waiting += reversed(module.parts)


class ModelWork:
    """A module whose time is not known leaves its ops to the one that holds it."""

    def __init__(self, rows: list[ModuleRow], ops: list[CountedOp], on_device: bool) -> None:
        """`on_device` chooses whose clock counts."""
        self._by_name: dict[str, ModuleWork] = {}
        for row in rows:
            forward, backward = row.forward_s, row.backward_s
            if on_device:
                if row.device_forward_s is None or (backward and row.device_backward_s is None):
                    continue
                forward, backward = row.device_forward_s, row.device_backward_s
            work = ModuleWork(row, forward + (backward or 0), backward or 0)
            self._by_name[full_name(row)] = work
        self.roots: list[ModuleWork] = []
        for name, module in self._by_name.items():
            holder = self.owner_of(name.rpartition(".")[0])
            (self.roots if holder is None else holder.parts).append(module)
        self.loose_ops: list[CountedOp] = []  # Those of no module whose time is known.
        for op in ops:
            owner = self.owner_of(op.module)
            (self.loose_ops if owner is None else owner.own_ops).append(op)

    def __iter__(self) -> Iterator[ModuleWork]:
        return iter(self._by_name.values())

    def owner_of(self, name: str) -> ModuleWork | None:
        while name and name not in self._by_name:
            name = name.rpartition(".")[0]
        return self._by_name.get(name)

    def seconds_of(self, is_wanted: Callable[[CountedOp], bool], loose_s: float) -> float:
        """A module's own time is shared out by operations. `loose_s` is for ops in no module."""
        pools = [(each.own_ops, each.own_s) for each in self] + [(self.loose_ops, loose_s)]
        return sum(
            s * sum_flops(filter(is_wanted, ops)) / sum_flops(ops) for ops, s in pools if ops
        )


def full_name(row: ModuleRow) -> str:
    return f"{row.model}.{row.name}" if row.name else row.model


def sum_flops(ops: Iterable[CountedOp]) -> float:
    return sum(each.flops for each in ops)


def flops_by_type(ops: Iterable[CountedOp]) -> Counter[str]:
    flops = Counter[str]()
    for op in ops:
        flops[op.dtype] += round(op.flops)
    return flops


def main_type(ops: Iterable[CountedOp]) -> str:
    return flops_by_type(ops).most_common(1)[0][0]
