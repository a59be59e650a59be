"""Runs the trainer programs, and picks their reports apart."""

import json
import sys
from pathlib import Path

from tests import support

PROGRAMS = Path(__file__).parent / "programs"
OFFLINE = {"HF_HUB_OFFLINE": "1", "GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1"}


def unmodified(folder, program):
    return support.diagnose(folder, program, "with_everything", env=OFFLINE)


def with_callback(folder, program):
    """What the program printed last, with its reports as `text`."""
    result = support.call([sys.executable, program, "with_callback"], cwd=folder, env=OFFLINE)
    assert result.returncode == 0, result.stderr
    assert "stepprof:" not in result.stderr, result.stderr
    return {**json.loads(result.stdout.splitlines()[-1]), "text": result.stderr}


def numbers(recording):
    from stepprof.api.sources import load

    (timeline,) = load(recording).timelines
    return timeline.numbers.tolist()


def assert_on_beat(finding, beats):
    """A busy machine may hide one beat or another."""
    assert set(finding["steps"]) <= set(beats), finding
    assert len(finding["steps"]) >= len(beats) - 1, finding
