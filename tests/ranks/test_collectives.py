"""The list of collectives, held against the PyTorch that is installed."""

import re
from pathlib import Path

import pytest

from stepprof.api.sources import load
from tests.replay.launching import LOCAL_ONLY
from tests.support import stepprof

distributed = pytest.importorskip("torch.distributed")

from stepprof.capture.instruments.collectives import BLOCKING_GROUP_METHODS, GROUP_METHODS  # noqa: E402

PROGRAM = Path(__file__).parent / "programs/every_collective.py"
NO_EXCHANGE = {"reconfigure"}  # It changes who is in the group.
COLLECTIVE_NAME = re.compile("reduce|gather|scatter|broadcast|barrier|all_?to_?all|^send|^recv")


@pytest.mark.parametrize("build", ["installed", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_every_collective_of_a_process_group_is_timed(build):
    group = distributed.ProcessGroup
    methods = {name: getattr(group, name).__doc__ or "" for name in dir(group)}
    give_work = {name for name, text in methods.items() if re.search(r"\) -> \S*Work\b", text)}
    named = {name for name in methods if COLLECTIVE_NAME.search(name) and name[:2] != "__"}
    assert {"allreduce", "send"} <= give_work
    assert give_work - NO_EXCHANGE == GROUP_METHODS.keys() & methods.keys()
    assert named - give_work == set(BLOCKING_GROUP_METHODS)


def test_a_wait_for_a_late_rank_is_timed_in_each_public_collective(tmp_path):
    result = stepprof("run", "-q", "-o", "out", PROGRAM, cwd=tmp_path, env=LOCAL_ONLY)
    assert result.returncode == 0 and "stepprof:" not in result.stderr, result.stderr
    early = load(tmp_path / "out").timelines[0]
    assert (early.rank, len(early)) == (0, int(result.stdout) + 1)
    assert (early.counters["collective_s"][1:] > 0.05).all(), early.counters["collective_s"]
