"""Which device is followed, on a fake `torch.cuda`."""

from types import SimpleNamespace

import pytest

torch = pytest.importorskip("torch")

from stepprof.capture.patching import torch_internals  # noqa: E402
from stepprof.capture.pytorch.devices.device_group import DevicesInUse  # noqa: E402
from stepprof.capture.pytorch.devices.driver_access import DriverAccess  # noqa: E402


class Cuda:
    def __init__(self):
        self.backend, self.current, self.stream = "native", 0, 0
        self.allocations, self.started, self.busy, self.queried = [0, 0, 0], set(), set(), []

    def is_initialized(self):
        return True

    def device_count(self):
        return len(self.allocations)

    def current_device(self):
        return self.current

    def get_allocator_backend(self):
        return self.backend

    def memory_stats_as_nested_dict(self, index):
        if self.backend == "pluggable":
            raise RuntimeError("CUDAPluggableAllocator does not yet support getDeviceStats")
        count = self.allocations[index] if self.backend == "native" else 0
        return {"allocation": {"all": {"allocated": count}}, "num_device_alloc": count}

    def current_stream(self, index):
        assert index in self.started, "this would start the device"

        def query():
            self.queried.append(index)
            return index not in self.busy

        return SimpleNamespace(cuda_stream=self.stream, query=query)


class Follower:
    """It stands in for the adapter and its journal."""

    def __init__(self, cuda):
        self.cuda, self.device, self.skipped = cuda, None, set()
        self.devices = DevicesInUse(self, DriverAccess(self))

    def skip(self, check, reason):
        self.skipped.add(check)

    def after(self, *allocations):
        for index, count in enumerate(allocations):
            self.cuda.allocations[index] += count
        self.device = self.devices.review()
        if hasattr(self.device, "members"):
            return sorted(each.index for each in self.device.members)
        return self.device and self.device.index


@pytest.fixture
def follower(monkeypatch):
    cuda = Cuda()
    monkeypatch.setattr(torch, "cuda", cuda)
    has_context = cuda.started.__contains__
    monkeypatch.setattr(torch_internals, "has_cuda_context", has_context)
    return Follower(cuda)


def test_no_device_is_followed_until_one_is_used(follower):
    assert [follower.after(), follower.after(0, 0, 1)] == [None, 2]


def test_a_checkpoint_on_the_current_device_does_not_hold_the_clock(follower):
    assert [follower.after(500, 3), follower.after(0, 40), follower.after(1, 40)] == [0, 1, 1]


def test_a_split_model_is_followed_on_all_its_devices_and_a_replayed_graph_keeps_them(follower):
    assert [follower.after(10, 12), follower.after(15, 10)] == [1, [0, 1]]
    both = follower.device
    assert [follower.after(10, 15), follower.after(0, 0)] == [[0, 1], [0, 1]]
    assert follower.device is both
    assert follower.after(300, 0) == 0


def test_totals_that_the_program_resets_do_not_move_it(follower):
    follower.after(1, 900)
    follower.cuda.allocations = [0, 0, 0]
    assert follower.after(1, 40) == 1


@pytest.mark.parametrize("backend", ["pluggable", "cudaMallocAsync"])
def test_another_allocator_skips_its_check_and_the_busy_device_is_followed(follower, backend):
    cuda = follower.cuda
    cuda.backend = backend
    assert follower.after() is None
    cuda.started.update((0, 2))
    assert follower.after() == 0
    cuda.busy = {2}
    assert follower.after() == 2
    cuda.busy = {0}
    assert [follower.after(), follower.after()] == [[0, 2], [0, 2]]
    assert follower.device.allocator_counters() is None
    assert follower.skipped == {"allocator"}


def test_a_stream_that_may_be_capturing_is_not_queried(follower):
    cuda = follower.cuda
    cuda.backend, cuda.stream = "pluggable", 77
    cuda.started.update((0, 1))
    assert (follower.after(), cuda.queried) == (0, [])
