import re
import sys

import pytest

from tests.support import PROGRAMS, call, report_of, stepprof, write_script

SCENARIOS = ["eager,own_profiler", "compiled", "transforms,own_modes"]
EVERY_STEP = ["--trace-steps", "0-200"]


def without_time_stamps(text):
    return re.sub(r"\d+ [\d:.]+ +\d+|[\d-]+ [\d:]+ \d+:\d+", "", text).splitlines()


def check_same(folder, arguments):
    program = [PROGRAMS / "harmless.py", *arguments, "--flag", "two words", "--", "-o"]
    plain = call([sys.executable, *program], cwd=folder, input="typed\n")
    assert plain.returncode == 7, plain.stderr
    for options in ([], EVERY_STEP):
        # One run starts capture before PyTorch is imported. The other differs only in its steps.
        profiled = stepprof(
            "run", "-q", *options, *program, cwd=folder, input="typed\n", fresh=not options
        )
        assert without_time_stamps(profiled.stderr) == without_time_stamps(plain.stderr)
        assert (profiled.stdout, profiled.returncode) == (plain.stdout, 7)
    assert report_of(folder / "stepprof-runs")["costliest_ops"]


@pytest.mark.parametrize("scenarios", SCENARIOS)
def test_a_program_behaves_the_same(tmp_path, scenarios):
    check_same(tmp_path, [scenarios])


@pytest.mark.cuda
def test_a_cuda_program_behaves_the_same(tmp_path):
    check_same(tmp_path, ["compiled,compiled_under_a_default_device,own_modes", "cuda"])


UNDONE = """
    import gc, signal, sys, threading, warnings
    import torch, small, stepprof
    from torch.optim import optimizer as optim
    from torch.utils.data import dataloader

    model, optimizer = small.make(sys.argv[1])
    batch = torch.ones(4, 16, device=sys.argv[1])
    small.train(model, optimizer, batch)

    def state():
        owners = [
            torch, torch._C, torch.Tensor, torch.nn.Module, torch.autograd, torch.cuda.Event,
            torch.cuda.CUDAGraph,
            torch.amp.GradScaler, dataloader.DataLoader, dataloader._BaseDataLoaderIter,
            torch._dynamo.eval_frame, torch._dynamo.convert_frame, torch.distributed,
        ]
        return [
            [{name: id(value) for name, value in vars(each).items()} for each in owners],
            warnings._showwarnmsg, list(warnings.filters), list(gc.callbacks), list(sys.meta_path),
            dict(optim._global_optimizer_pre_hooks), dict(optim._global_optimizer_post_hooks),
            threading.enumerate(), signal.getsignal(signal.SIGTERM), sys.getprofile(),
            torch._C._len_torch_dispatch_stack(),
        ]

    before = state()
    try:
        with stepprof.profile(quiet=True):
            for step in range(7):  # it ends in the traced step
                small.train(model, optimizer, batch)
            assert state() != before
            raise KeyError
    except KeyError:
        pass
    assert state() == before
    assert not {"scipy", "rich"} & set(sys.modules)
"""


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.fresh
def test_every_patch_is_undone(tmp_path, device):
    result = call([sys.executable, write_script(tmp_path, UNDONE), device], cwd=tmp_path)
    assert result.returncode == 0, result.stderr


@pytest.mark.fresh
def test_a_traceback_is_the_program_s_own(tmp_path):
    script = write_script(
        tmp_path,
        """
        import small, torch
        model, optimizer = small.make()
        for step in range(20):
            small.train(model, optimizer, torch.ones(4, 16 if step < 12 else 3))
        """,
    )
    plain, profiled = call([sys.executable, script]), stepprof("run", script, cwd=tmp_path)
    assert profiled.returncode == plain.returncode == 1
    assert "12 steps in" in profiled.stderr
    assert plain.stderr.splitlines()[-1] in profiled.stderr
    if sys.version_info >= (3, 11):  # before that, a re-raise restores our frame
        assert profiled.stderr.startswith(plain.stderr)


@pytest.mark.fresh
def test_importing_stepprof_imports_no_framework_or_analysis(tmp_path):
    script = write_script(
        tmp_path,
        """
        import sys, stepprof
        with stepprof.profile(quiet=True) as prof:
            for _ in prof.steps(range(3)):
                pass
        assert not {"torch", "oneflow", "numpy", "scipy", "rich"} & set(sys.modules)
        """,
    )
    result = stepprof("run", script, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "3 steps in" in result.stderr
