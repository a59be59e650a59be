import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import stepprof, write_script

LOOP = """
    import torch, small, stepprof
    model, optimizer = small.make()
    for index, batch in enumerate(torch.utils.data.DataLoader(torch.ones(8, 16))):
        try:
            with stepprof.phase("probe"):
                model(torch.ones(3))
        except RuntimeError:
            pass
        model(batch).sum().backward()
        if index % 2:
            optimizer.step()
"""
MICRO_BATCH = [("data", []), ("probe", [("forward", [])]), ("forward", []), ("backward", [])]


@pytest.fixture(scope="module")
def listener(tmp_path_factory):
    if shutil.which("cc") is None:
        pytest.skip("needs a C compiler")
    library = tmp_path_factory.mktemp("nvtx") / "listener.so"
    source = Path(__file__).with_name("nvtx_listener.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-w", source, "-o", library], check=True)
    return {"NVTX_INJECTION64_PATH": str(library)}


def received_ranges(folder, listener, *options):
    result = stepprof("run", "-q", *options, write_script(folder, LOOP), cwd=folder, env=listener)
    assert result.returncode == 0, result.stderr
    stack = [[]]
    for line in result.stderr.splitlines():
        _, domain, action, *name = line.split(" ", 3)
        assert domain == "stepprof"
        if action == "push":
            stack[-1].append((name[0], children := []))
            stack.append(children)
        else:
            stack.pop()
    (top,) = stack
    return top


def test_steps_and_phases_nest_and_balance_under_exceptions(tmp_path, listener):
    steps = received_ranges(tmp_path, listener)
    assert [name for name, _ in steps] == ["step 0", "step 1", "step 2", "step 3"]
    assert steps[1][1] == steps[2][1] == [*MICRO_BATCH, *MICRO_BATCH, ("optimizer", [])]


def test_modules_get_ranges_when_asked(tmp_path, listener):
    name, modules = received_ranges(tmp_path, listener, "--nvtx-modules")[1][1][2]
    layers = [("0 (Linear)", []), ("1 (ReLU)", []), ("2 (Linear)", [])]
    assert (name, modules) == ("forward", [("Sequential", layers)])
