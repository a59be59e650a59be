"""Adam's reads of its CPU counters pass stepprof by, and no read of the device's does."""

import pytest

import stepprof

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.cuda
STEPS = 12


def reads_in_each_step(folder, optimizer_class, prepare=lambda *_: None, with_closure=False):
    model = torch.nn.Linear(4, 4).cuda()
    optimizer, batch = optimizer_class(model.parameters()), torch.ones(2, 4, device="cuda")
    model(batch).sum().backward()
    optimizer.step()
    prepare(optimizer, batch)
    original = torch.Tensor.item

    def closure():
        loss = model(batch).sum()
        loss.backward()
        torch.ones(1).item()
        loss.item()

    with stepprof.profile(folder, quiet=True) as prof:
        for _ in prof.steps(range(STEPS)):
            optimizer.step(closure) if with_closure else (closure(), optimizer.step())
            assert torch.Tensor.item is original
            batch.sum().item()
    calls = prof.report().timeline.calls
    return {int(calls["count"][calls["row"] == row].sum()) for row in range(STEPS)}


@pytest.mark.parametrize("with_closure", [False, True])
def test_the_reads_before_and_after_an_update_are_timed(tmp_path, with_closure):
    assert reads_in_each_step(tmp_path, torch.optim.AdamW, with_closure=with_closure) == {2}


def test_so_is_a_read_in_a_hook_after_it(tmp_path):
    def add_hook(optimizer, batch):
        optimizer.register_step_post_hook(lambda *_: [batch.sum().item(), None][1])

    assert reads_in_each_step(tmp_path, torch.optim.AdamW, add_hook) == {3}


@pytest.mark.parametrize("base_was_made", [False, True])
def test_so_is_a_read_in_a_subclass_s_own_step(tmp_path, base_was_made):
    base = torch.optim.RAdam if base_was_made else torch.optim.NAdam
    if base_was_made:  # PyTorch then opens a second range round the base's `step`.
        base([torch.ones(1)])

    class Logging(base):
        def step(self):
            super().step()
            self.param_groups[0]["params"][0].sum().item()

    assert reads_in_each_step(tmp_path, Logging) == {3}


def test_so_are_counters_that_were_moved_to_the_device(tmp_path):
    def move_state(optimizer, _):
        for state in optimizer.state.values():
            state["step"] = state["step"].cuda()

    def make(parameters):
        return torch.optim.Adagrad(parameters, foreach=False)

    assert reads_in_each_step(tmp_path, make, move_state) == {4}
