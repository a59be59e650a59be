"""Time by module, on a model whose layers sleep, or keep a device busy, for known times."""

import numpy as np
import pytest

from stepprof.analysis.figures.modules import ModuleRow, fold_repeats

# Forward and backward, in milliseconds a call.
LAYERS = {"attn": (4, 12), "mlp": (8, 4), "shared": (3, 5)}


def modules_of(report):
    return {each["name"].removeprefix("module."): each for each in report["normal_step"]["modules"]}


def milliseconds(module, clock=""):
    return module[f"{clock}forward_s"] * 1e3, module[f"{clock}backward_s"] * 1e3


def near(slept, sleeps=1):
    """Each sleep overruns, and comes with a small op. Together they add up to 0.7 ms."""
    return pytest.approx(np.add(slept, 0.3 * sleeps), abs=0.4 * sleeps)


@pytest.mark.parametrize(
    ("how", "passes"), [("plain", 1), ("accumulated", 2), ("ddp", 1), ("fsdp", 1)]
)
def test_each_layer_gets_its_own_time(replay, how, passes):
    modules = modules_of(replay(f"modules/{how}"))
    for name in ("blocks.0.attn", "blocks.1.attn", "blocks.0.mlp", "blocks.1.mlp", "shared"):
        calls = passes * (2 if name == "shared" else 1)
        assert modules[name]["calls"] == calls
        expected = [each * calls for each in LAYERS[name.rpartition(".")[2]]]
        assert milliseconds(modules[name]) == near(expected, calls), name


@pytest.mark.parametrize("how", ["plain", "checkpointed", "reentrant", "ddp", "fsdp"])
def test_the_modules_are_ranked_by_their_cost(run_of, how):
    modules = modules_of(run_of(f"modules/{how}"))
    backward = [modules[f"blocks.0.{name}"]["backward_s"] for name in ("attn", "mlp", "act")]
    assert backward == sorted(backward, reverse=True)


def test_a_module_includes_its_children(replay):
    modules = modules_of(replay("modules/plain"))
    assert modules["blocks.0"]["type"] == "Block"
    assert milliseconds(modules["blocks.0"]) == near([12, 16], 2)
    assert milliseconds(modules[""]) == near([30, 42], 6)


@pytest.mark.parametrize("how", ["checkpointed", "reentrant"])
def test_what_a_checkpoint_computes_again_is_its_layers_backward(replay, how):
    modules = modules_of(replay(f"modules/{how}"))
    assert milliseconds(modules["blocks.0.attn"]) == near([4, 12 + 4], 2)
    assert milliseconds(modules["blocks.0.mlp"]) == near([8, 4 + 8], 2)


def test_a_compiled_region_is_one_node(replay):
    modules = modules_of(replay("modules/compiled"))
    assert [name for name in modules if name.startswith("blocks.1")] == ["blocks.1"]
    assert milliseconds(modules["blocks.1"])[1] == near(16, 2)


def test_modules_that_a_method_calls_keep_their_names(replay):
    assert milliseconds(modules_of(replay("modules/from_a_method"))["blocks.1.mlp"]) == near([8, 4])


@pytest.mark.cuda
def test_a_device_times_the_work_that_the_host_only_queued(run_of):
    modules = modules_of(run_of("cuda/modules"))
    for name in ("attn", "mlp"):
        module = modules[f"blocks.1.{name}"]
        assert milliseconds(module, "device_") == pytest.approx(LAYERS[name], rel=0.05)
        assert sum(milliseconds(module)) < sum(LAYERS[name]) / 2


@pytest.mark.oneflow
def test_oneflows_queued_work_goes_to_the_layer_that_queued_it(run_of):
    modules = modules_of(run_of("modules/oneflow"))
    assert modules["0"]["forward_s"] > 4 * modules["1"]["forward_s"]


def test_only_siblings_of_one_class_are_folded():
    kinds = {"body.0": "Linear", "body.1": "ReLU", "body.2": "Linear", "head": "Linear"}
    rows = [ModuleRow(name, kind, 1, 1.0, 2.0, None, None, "Net") for name, kind in kinds.items()]
    folded = [(each.name, each.calls, each.backward_s) for each in fold_repeats(rows)]
    assert folded == [("body.*", 2, 4.0), ("body.1", 1, 2.0), ("head", 1, 2.0)]
