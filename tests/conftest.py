import functools
import os
import sys

import pytest

# Spinning thread pools on a shared machine would be the loudest stall of all.
# NumPy reads this when it is imported, so it comes before the imports below.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Hugging Face reads this on import too, so the servers that programs are forked from must have it.
os.environ["HF_HUB_OFFLINE"] = "1"

from tests.replay import replaying
from tests.replay.scenarios import SCENARIOS
from tests.support import ONEFLOW_PYTHON, ROOT

pytest_plugins = ["tests.processes.plugin"]


# This runs first, because `-m` must see the marks that it adds.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        mode = item.callspec.params.get("run_of") if hasattr(item, "callspec") else None
        if mode == "live":
            item.add_marker(pytest.mark.starts_process)
        if mode == "live" and not item.get_closest_marker("also_live"):
            item.add_marker(pytest.mark.slow)
        if mode != "replayed" and item.get_closest_marker("cuda") and not _has_cuda():
            item.add_marker(pytest.mark.skip(reason="needs a CUDA device"))


@functools.cache
def _has_cuda():
    try:
        import torch
    except ImportError:
        return False
    return torch.cuda.is_available()


@pytest.fixture(params=["replayed", "live"])
def run_of(request):
    """Gives a scenario's report. A test that uses it runs twice: on the recording, and live."""
    return request.getfixturevalue("replay" if request.param == "replayed" else "run_live")


@pytest.fixture(scope="session")
def replay(tmp_path_factory):
    return functools.cache(lambda name: replaying.replay(name, tmp_path_factory.mktemp("replay")))


@pytest.fixture(scope="session")
def run_live(request, tmp_path_factory):
    @functools.cache
    def run(name):
        on_oneflow = SCENARIOS[name].platform == "oneflow"
        python = request.getfixturevalue("oneflow_python") if on_oneflow else sys.executable
        return replaying.run_live(name, python, tmp_path_factory.mktemp("live"))

    return run


@pytest.fixture(scope="session")
def oneflow_python():
    if not ONEFLOW_PYTHON.exists():
        reason = "no OneFlow environment: `make test` builds one where it finds Python 3.10"
        if os.environ.get("STEPPROF_REQUIRE_ONEFLOW"):
            pytest.fail(reason)
        pytest.skip(reason)
    return ONEFLOW_PYTHON


@pytest.fixture(scope="session")
def recordings():
    folder = ROOT.parent / "shared" / "recordings"
    if not folder.is_dir():
        pytest.skip("the folder of real logs and traces is absent")
    return folder
