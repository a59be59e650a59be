import sys

import numpy as np
import pytest

from tests.models.programs import results

pytestmark = [pytest.mark.oneflow, pytest.mark.slow]

NEUS = ("neus", "--steps", "25")


def test_neus_loss_falls(oneflow_python):
    losses = results(oneflow_python, "oneflow", *NEUS)["losses"]
    assert np.mean(losses[-10:]) < 0.8 * np.mean(losses[:5])


def test_neus_trains_alike_on_both_frameworks(oneflow_python):
    pytest.importorskip("torch")
    expected = results(sys.executable, "torch", "neus", "--steps", "3")["losses"]
    losses = results(oneflow_python, "oneflow", *NEUS)["losses"]
    assert losses[:3] == pytest.approx(expected, rel=1e-2)


def test_slow_neus_agrees_with_mended(oneflow_python):
    slow = results(oneflow_python, "oneflow", "neus", "--steps", "3", "--slow", "all")
    mended = results(oneflow_python, "oneflow", *NEUS)
    assert slow["losses"] == pytest.approx(mended["losses"][:3], rel=1e-4)


def test_slow_disco_agrees_with_mended(oneflow_python):
    slow = results(oneflow_python, "oneflow", "disco", "--steps", "3", "--slow", "all")
    mended = results(oneflow_python, "oneflow", "disco", "--steps", "3")
    assert slow["losses"] == pytest.approx(mended["losses"], rel=1e-4)
    assert slow["image_mean_square"] == pytest.approx(mended["image_mean_square"], rel=1e-4)
