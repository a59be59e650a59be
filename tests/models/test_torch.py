import sys
from dataclasses import replace

import numpy as np
import pytest

from tests.models.programs import run_model

torch = pytest.importorskip("torch")

from models.disco import config as disco_config  # noqa: E402
from models.disco import sample  # noqa: E402
from models.disco.resize import resize  # noqa: E402
from models.neus import config as neus_config  # noqa: E402
from models.neus.train import Training  # noqa: E402
from models.resnet.network import make_resnet50  # noqa: E402

NEUS = replace(neus_config.SIZES["small"], preview_every=2)
DISCO = replace(disco_config.SIZES["small"], steps=4, preview_every=2)


def run_job(make, size, steps, folder=None, slow=()):
    torch.manual_seed(0)
    job = make(size, "cpu", frozenset(slow), out=folder)
    losses = [job.step().item() for _ in range(steps)]
    return losses, job.finish()


def test_neus_loss_falls():
    losses, results = run_job(Training, neus_config.SIZES["small"], 40)
    assert np.mean(losses[-10:]) < 0.8 * np.mean(losses[:5])
    assert results["mean_normal_length"] == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize(
    ("make", "size", "switches"),
    [(Training, NEUS, neus_config.SWITCHES), (sample.Sampling, DISCO, disco_config.SWITCHES)],
    ids=["neus", "disco"],
)
def test_slow_and_mended_agree(make, size, switches, tmp_path):
    image = pytest.importorskip("PIL.Image")
    slow_losses, slow_results = run_job(make, size, 4, tmp_path / "slow", switches)
    losses, results = run_job(make, size, 4, tmp_path / "mended")
    assert slow_losses == pytest.approx(losses, rel=1e-4)
    assert slow_results == pytest.approx(results, rel=1e-4)
    for name in ("000002.png", "000004.png"):
        slow, mended = (np.array(image.open(tmp_path / v / name), int) for v in ("slow", "mended"))
        assert mended.std() > 0
        assert np.abs(slow - mended).max() <= 1


def test_guidance_moves_the_image_towards_the_prompt(monkeypatch):
    size = replace(DISCO, steps=12)
    guided, _ = run_job(sample.Sampling, size, 12)
    monkeypatch.setattr(sample, "GUIDANCE_SCALE", 0.0)
    unguided, _ = run_job(sample.Sampling, size, 12)
    assert guided[-1] < unguided[-1]


@pytest.mark.parametrize("read_padding", [False, True])
@pytest.mark.parametrize("shape", [(16, 16), (23, 40), (11, 12)])
def test_resize_is_antialiased_bicubic(shape, read_padding):
    image = torch.rand(1, 3, *shape)
    expected = torch.nn.functional.interpolate(image, (16, 16), mode="bicubic", antialias=True)
    inner = (..., slice(3, -3), slice(3, -3))  # the two treat edges differently
    torch.testing.assert_close(resize(image, 16, read_padding)[inner], expected[inner])


def test_resnet50_has_the_published_number_of_parameters():
    assert sum(parameter.numel() for parameter in make_resnet50().parameters()) == 25_557_032


def test_an_unknown_switch_lists_the_known_ones():
    done = run_model(sys.executable, "neus", "--slow", "cpu-tensor")
    assert done.returncode == 2
    assert "no switch 'cpu-tensor': choose from cpu-tensors" in done.stderr
