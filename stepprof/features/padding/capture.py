"""Looks at the ends of a few rows of each batch's tokens. Only a share is ever recorded."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import groupby, islice
from time import perf_counter
from typing import Any, ClassVar

import torch

from stepprof.capture.core.instrument import Core, Instrument
from stepprof.capture.patching.torch_internals import plain_tolist
from stepprof.capture.pytorch.tensors import is_readable, unseen

MAX_ROWS, MIN_LENGTH, MAX_LENGTH = 8, 16, 1 << 15
MAX_INPUTS = 32
_TOKEN_TYPES = (torch.int64, torch.int32, torch.bool, torch.uint8)


class Padding(Instrument):
    tables: ClassVar = {"padding": "time:d filled_share:f:mean"}

    def __init__(self, core: Core) -> None:
        self._journal = core.journal
        core.events.batch.append(self._probe)

    def _probe(self, batch: Any) -> None:
        if (share := filled_share(batch)) is not None:
            self._journal.row("padding", perf_counter(), share)


def filled_share(batch: Any) -> float | None:
    """The share of a batch's tokens that are not padding, by its mask or else by its token ids."""
    with unseen() as is_unseen:
        found = [
            (name, each)
            for name, each in _named_values(batch, "", depth=3)
            if is_unseen and is_readable(each) and each.dtype in _TOKEN_TYPES and each.dim() == 2
            if len(each) and MIN_LENGTH <= each.shape[1] <= MAX_LENGTH
        ]
        masks = [each for name, each in found if name.endswith(("attention_mask", "padding_mask"))]
        ids = [each for _, each in found if each.dtype in _TOKEN_TYPES[:2]]
        if masks or ids:
            tokens = (masks or ids)[0]
            rows = plain_tolist(tokens[:: -(-len(tokens) // MAX_ROWS)])
            return 1 - _padded_share(rows)
    return None


def _padded_share(rows: list[list[int]]) -> float:
    """Padding is one value that fills the same end of the rows."""
    on_left, on_right = _share_of_first_runs(rows), _share_of_first_runs([r[::-1] for r in rows])
    if any(each not in (0, 1) for each in rows[0]):
        return max(on_left, on_right)
    # A mask has a run at both ends. One of integers marks the text with 1, and one of truth values
    # may mark either, so that is taken to pad on the right.
    return on_left if type(rows[0][0]) is int and all(row[-1] for row in rows) else on_right


def _share_of_first_runs(rows: list[list[int]]) -> float:
    """A row that has only one value is taken to be full."""
    runs: Counter[int] = Counter()
    for row in rows:
        value, run = next(groupby(row))
        length = len(list(run))
        runs[value] += length if length < len(row) else 0
    return max(runs.values()) / (len(rows) * len(rows[0]))


def _named_values(value: Any, name: str, depth: int) -> Iterator[tuple[str, Any]]:
    if isinstance(value, torch.Tensor):
        yield name, value
    elif depth and isinstance(value, Mapping):
        # A tokenizer's batch keeps its dictionary in `data`. Any other mapping may compute items.
        plain = value if isinstance(value, dict) else vars(value).get("data", {})
        for key, each in islice(dict.items(plain), MAX_INPUTS):
            yield from _named_values(each, str(key), depth - 1)
    elif depth and type(value) in (list, tuple):
        for each in value[:MAX_INPUTS]:
            yield from _named_values(each, name, depth - 1)


INSTRUMENT = Padding
