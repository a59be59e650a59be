"""Runs the trainer programs, and picks their reports apart."""

import json
import sys
from pathlib import Path

from tests import support
from tests.replay.launching import LOCAL_ONLY

PROGRAMS = Path(__file__).parent / "programs"


def with_callback(folder, program):
    """What the program printed last, with its reports as `text`."""
    result = support.call([sys.executable, program, "with_callback"], cwd=folder, env=LOCAL_ONLY)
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
