import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent

# Spinning thread pools on a shared machine would be the loudest stall of all.
os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_collection_modifyitems(items):
    on_device = [item for item in items if item.get_closest_marker("cuda")]
    if on_device and not _has_cuda():
        for item in on_device:
            item.add_marker(pytest.mark.skip(reason="needs a CUDA device"))


def _has_cuda():
    try:
        import torch
    except ImportError:
        return False
    return torch.cuda.is_available()


@pytest.fixture(scope="session")
def oneflow_python():
    python = Path(os.environ.get("STEPPROF_ONEFLOW_PYTHON", ROOT / ".venv-oneflow/bin/python"))
    if not python.exists():
        reason = "no OneFlow environment: `make test` builds one where it finds Python 3.10"
        if os.environ.get("STEPPROF_REQUIRE_ONEFLOW"):
            pytest.fail(reason)
        pytest.skip(reason)
    return python


@pytest.fixture(scope="session")
def recordings():
    folder = ROOT.parent / "shared" / "recordings"
    if not folder.is_dir():
        pytest.skip("the folder of real logs and traces is absent")
    return folder
