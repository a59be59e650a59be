"""What the real producers print in a short run with a planted stall. See produced/train.py."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.importers.steptimes.reading import report, step_count

PRODUCED = Path(__file__).parent / "produced"
# The package that each needs, its format, and the step that its log shows the stall on. The
# Trainer fetches one batch ahead.
PRODUCERS = {
    "tqdm": ("tqdm", "tqdm", 60),
    "trainer": ("transformers", "Hugging Face Trainer", 59),
    "lightning": ("lightning", "Lightning", 60),
    "keras": ("keras", "Keras", 60),
    "mmengine": ("mmengine", "mmengine", 60),
}


def stall_in(log, producer):
    _, name, step = PRODUCERS[producer]
    found = report(log)
    assert any(f"format of {name}" in note for note in found.notes)
    assert step_count(found) == 120
    return found, next(each for each in found.findings if step in each.steps)


@pytest.mark.parametrize("producer", PRODUCERS)
def test_a_saved_log_shows_the_stall_and_the_evaluations(producer):
    found, stall = stall_in((PRODUCED / f"{producer}.txt").read_bytes(), producer)
    assert found.steps.normal_s == pytest.approx(0.115, rel=0.06)
    steps, step = found.timeline, PRODUCERS[producer][2]
    (row,) = np.flatnonzero(steps.numbers == step)
    span = 1 if steps.spans is None else steps.spans[row]
    assert (steps.duration_s[row] - found.steps.normal_s) * span == pytest.approx(3, rel=0.03)
    assert stall.cause == ("data_wait" if producer == "mmengine" else "unknown")
    others = [(each.cause, each.lost_s) for each in found.findings if each is not stall]
    # The last evaluation follows the last step. In mmengine's 12 rows, two could be chance.
    expected = "unknown" if producer == "mmengine" else "evaluation", pytest.approx(4, abs=0.5)
    assert others == [expected] * (producer != "tqdm")


@pytest.mark.slow
@pytest.mark.parametrize("producer", PRODUCERS)
def test_the_installed_producer_still_writes_its_format(producer):
    if not importlib.util.find_spec(PRODUCERS[producer][0]):
        pytest.skip(f"{producer} is not installed")
    command = [sys.executable, PRODUCED / "train.py", producer]
    log = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=True)
    stall_in(log.stdout, producer)
