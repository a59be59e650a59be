"""Step counts of sampling loops, whose steps are found from their calls alone."""

import pytest

import stepprof

torch = pytest.importorskip("torch")


@pytest.mark.parametrize("inner_first", [False, True])
@pytest.mark.parametrize("passes", [1, 2, 3, 4, 5, 8])
def test_a_short_inner_loop_is_part_of_the_step(tmp_path, passes, inner_first):
    denoiser, guide = torch.nn.Linear(4, 4), torch.nn.Linear(4, 4)
    image = torch.ones(4)
    with stepprof.profile(out=tmp_path, quiet=True) as prof, torch.no_grad():
        for _ in range(20):
            if not inner_first:
                denoiser(image)
            for _ in range(passes):
                guide(image)
            if inner_first:
                denoiser(image)
    assert prof.report().steps.count == 20
