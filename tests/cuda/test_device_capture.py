import sys

import pytest

from tests.support import call, write_script

pytestmark = pytest.mark.cuda


def run(folder, text):
    result = call([sys.executable, write_script(folder, text)], cwd=folder)
    assert (result.returncode, result.stderr.count("stepprof")) == (0, 0), result.stderr


def test_a_loop_without_syncs_makes_none(tmp_path):
    run(
        tmp_path,
        """
        import ctypes, torch, small, stepprof
        count = getattr(ctypes.CDLL(None), "cudasim_count", lambda _: 0)
        model, optimizer = small.make("cuda")
        batch = torch.ones(4, 16, device="cuda")
        torch.cuda.set_sync_debug_mode("error" if not count(b"malloc") else "default")
        before = count(b"sync") + count(b"event_sync")
        with stepprof.profile(quiet=True) as prof:
            for _ in range(40):
                torch.cuda._sleep(20_000_000)
                small.train(model, optimizer, batch)
        assert count(b"sync") + count(b"event_sync") == before
        report = prof.report()
        assert report.device.syncs == 0 and report.suspects == [], report.suspects
        assert report.steps.device_median_s > 0.005
        """,
    )


def test_no_context_is_started(tmp_path):
    run(
        tmp_path,
        """
        import torch, small, stepprof
        model, optimizer = small.make()
        with stepprof.profile(quiet=True) as prof:
            for _ in range(10):
                small.train(model, optimizer).item()
        assert not torch.cuda.is_initialized()
        assert prof.report().steps.device_median_s is None
        """,
    )


def test_a_side_stream_is_followed(tmp_path):
    run(
        tmp_path,
        """
        import torch, small, stepprof
        model, optimizer = small.make("cuda")
        batch = torch.ones(4, 16, device="cuda")
        torch.cuda.synchronize()
        model[0].register_forward_hook(lambda *_: torch.cuda._sleep(100_000_000))
        with torch.cuda.stream(torch.cuda.Stream()), stepprof.profile(quiet=True) as prof:
            for _ in range(12):
                small.train(model, optimizer, batch).item()
        report = prof.report()
        assert report.bound_by == "device"
        assert report.device_phases["forward"] > 10 * report.device_phases["backward"]
        """,
    )


def test_tensor_subclasses_and_lazy_modules_see_no_difference(tmp_path):
    run(
        tmp_path,
        """
        import copy, pickle, torch, small, stepprof
        known = {torch.Tensor.cpu: "table"}
        class Tagged(torch.Tensor):
            @classmethod
            def __torch_function__(cls, func, types, args=(), kwargs=None):
                if func is torch.Tensor.tolist:
                    return "identity"
                return known.get(func) or super().__torch_function__(func, types, args, kwargs)
        model, optimizer = small.make("cuda")
        batch = torch.ones(4, 16, device="cuda")
        with stepprof.profile(quiet=True):
            for step in range(10):
                small.train(model, optimizer, batch)
                tagged = batch.as_subclass(Tagged)
                assert (tagged.cpu(), tagged.tolist()) == ("table", "identity")
                torch.nn.LazyLinear(3).to("cuda")(batch)
                pickle.loads(pickle.dumps((copy.deepcopy(model), torch.Tensor.cpu)))
                with torch.device("cuda"):
                    torch.ones(2).to("cpu")
        """,
    )


def test_nsight_captures_only_the_chosen_steps(tmp_path):
    run(
        tmp_path,
        """
        import torch, small, stepprof
        model, optimizer = small.make("cuda")
        batch, calls = torch.ones(4, 16, device="cuda"), []
        for name in ("start", "stop"):
            def spy(real=getattr(torch.cuda.profiler, name), name=name):
                calls.append((name, step))
                real()
            setattr(torch.cuda.profiler, name, spy)
        with stepprof.profile(quiet=True, nsys_steps=[3, 4, 9]):
            for step in range(10):
                small.train(model, optimizer, batch)
        assert calls == [("start", 3), ("stop", 5), ("start", 9), ("stop", 9)], calls
        """,
    )
