"""An op and a hook belong to the module that they ran for."""

import time

import pytest
import torch
from torch import nn

import stepprof

NAP_S = 0.04


def record(model, batch, folder, steps=12):
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    with stepprof.profile(folder, quiet=True) as prof:
        for _ in range(steps):
            model(batch).mean().backward()
            optimizer.step()
    return prof.report()


def test_ops_on_one_line_have_a_row_for_each_module_and_its_shapes(tmp_path):
    model = nn.Sequential(nn.Linear(4, 64), nn.Linear(64, 64), nn.Linear(64, 1))
    report = record(model, torch.ones(8, 4), tmp_path)
    rows = {op.module: op for op in report.costliest_ops if op.op == "aten::addmm"}
    assert [rows[f"Sequential.{n}"].calls_per_step for n in range(3)] == [1, 1, 1]
    assert "[64, 64]" in rows["Sequential.1"].shapes and "[8, 4]" in rows["Sequential.0"].shapes


def nap(*_):
    time.sleep(NAP_S)


def hook_the_output(module, inputs, output):
    output.register_hook(nap)


@pytest.mark.parametrize(
    ("register", "hook", "field"),
    [
        ("register_forward_pre_hook", nap, "forward_s"),
        ("register_forward_hook", nap, "forward_s"),
        ("register_full_backward_hook", nap, "backward_s"),
        ("register_forward_hook", hook_the_output, "backward_s"),
    ],
)
def test_time_in_a_module_s_hooks_is_that_module_s(tmp_path, register, hook, field):
    model = nn.Sequential(nn.Linear(4, 4), nn.Sequential(nn.Linear(4, 4)), nn.Linear(4, 4))
    getattr(model[1], register)(hook)
    modules = record(model, torch.ones(2, 4), tmp_path).normal_step.modules
    times = {each.name: getattr(each, field) for each in modules}
    assert times["1"] > 3 * max(times["0"], times["1.0"], times["2"])
