"""How a loader is set up, as far as advice depends on it. No code of the program's runs here."""

import sys
from itertools import islice
from types import FunctionType
from typing import Any

from stepprof.recording.format import DEVICE_TENSORS, INDEXED, STREAM, TENSORS

MAX_SUBSETS = 8  # Within one another.
MAX_PARTS = 16  # Of a batch.
ITERABLE_KIND = 1
_SHUFFLES = {"RandomSampler": True, "SequentialSampler": False}


def describe_setup(source: Any) -> dict[str, Any]:
    """`source` is a loader, or one of its iterators, which has the same under private names."""
    fields = {name.lstrip("_"): value for name, value in getattr(source, "__dict__", {}).items()}
    if "dataset" not in fields:
        return {}
    prefetch, collate = fields.get("prefetch_factor"), fields.get("collate_fn")
    batches = fields.get("batch_sampler", fields.get("index_sampler"))
    sampler = getattr(batches, "__dict__", {}).get("sampler")
    collate_name = collate.__name__ if type(collate) is FunctionType else ""
    return {
        "is_persistent": fields.get("persistent_workers") is True,
        "pins_memory": fields.get("pin_memory") is True,
        "prefetch_factor": prefetch if type(prefetch) is int else None,
        "dataset": STREAM
        if fields.get("dataset_kind") == ITERABLE_KIND
        else _kind(fields["dataset"]),
        "has_own_collate": collate_name != "default_collate",
        "shuffles": _SHUFFLES.get(type(sampler).__name__),
        "is_in_daemon": _is_daemon(),
    }


def holds_device_tensor(batch: Any) -> bool:
    parts = dict.values(batch) if isinstance(batch, dict) else batch
    parts = parts if isinstance(batch, dict) or type(batch) in (list, tuple) else [batch]
    tensors = (each for each in islice(parts, MAX_PARTS) if type(each).__name__ == "Tensor")
    return any(getattr(each, "is_cuda", False) is True for each in tensors)


def _kind(dataset: Any) -> str:
    for _ in range(MAX_SUBSETS):
        reader = getattr(getattr(type(dataset), "__getitem__", None), "__qualname__", "")
        if reader == "TensorDataset.__getitem__":
            tensors = vars(dataset).get("tensors", ())
            is_on_device = any(getattr(each, "is_cuda", False) is True for each in tensors)
            return DEVICE_TENSORS if is_on_device else TENSORS
        if reader != "Subset.__getitem__":
            break
        dataset = vars(dataset).get("dataset")
    return INDEXED


def _is_daemon() -> bool:
    processes = sys.modules.get("multiprocessing.process")
    return processes is not None and bool(processes.current_process().daemon)
