"""The switches do on a device what they say, and the mended steps never block."""

import warnings
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")

from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402

from models.disco import config as disco_config  # noqa: E402
from models.disco.sample import Sampling  # noqa: E402
from models.neus import config as neus_config  # noqa: E402
from models.neus.train import Training  # noqa: E402

pytestmark = pytest.mark.cuda

NEUS = replace(neus_config.SIZES["small"], preview_every=1)
DISCO = replace(disco_config.SIZES["small"], preview_every=1)


class CpuTensors(TorchDispatchMode):
    """Counts the ops that return a CPU tensor, other than a scalar such as Adam's step."""

    count = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **(kwargs or {}))
        self.count += isinstance(result, torch.Tensor) and result.is_cpu and result.numel() > 1
        return result


def watch_step(make, size, *slow):
    """One step's syncs by file, and the number of CPU tensors that another step makes."""
    job = make(size, "cuda", frozenset(slow))
    job.step()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            job.step()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    with CpuTensors() as made:
        job.step()
    syncs = [warning for warning in caught if "called a synchronizing" in str(warning.message)]
    return Counter(Path(warning.filename).name for warning in syncs), made.count


@pytest.mark.parametrize(("make", "size"), [(Training, NEUS), (Sampling, DISCO)])
def test_a_mended_step_never_syncs_and_makes_nothing_on_the_cpu(make, size):
    assert watch_step(make, size) == ({}, 0)


def test_cpu_tensors_are_each_made_on_the_cpu_and_block():
    assert watch_step(Training, NEUS, "cpu-tensors") == ({"render.py": 15}, 15)


@pytest.mark.parametrize(
    ("switch", "syncs"),
    [
        ("host-pixels", {"train.py": 5}),
        ("print-loss", {"train.py": 2}),
        ("previews", {"previews.py": 1}),
        ("growing-buffer", {}),
    ],
)
def test_other_neus_switches(switch, syncs):
    assert watch_step(Training, NEUS, switch)[0] == syncs


def test_each_resize_reads_four_values():
    resizes = len(DISCO.encoders) * DISCO.cut_batches * (1 + DISCO.crops)
    assert watch_step(Sampling, DISCO, "item-resize") == ({"resize.py": 4 * resizes}, 0)
