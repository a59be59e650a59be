import json

import pytest

import stepprof
from stepprof.api.sources import load
from tests import support
from tests.capture.test_nvtx import listener  # noqa: F401
from tests.oneflow.running import PROGRAMS, check, line_of, record, record_several

pytestmark = pytest.mark.oneflow

STEPS = {
    "eager": 24,
    "subclass": 24,
    "closure": 24,
    "accumulate": 8,
    "workers": 24,
    "graph": 24,
    "inference": 24,
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory, oneflow_python):
    programs = {kind: f"train.py {kind}" for kind in STEPS}
    folder = tmp_path_factory.mktemp("oneflow")
    # In a process of their own: seeding again does not reset OneFlow's random ops.
    record_several(folder, oneflow_python, {f"plain-{k}": v for k, v in programs.items()})
    programs |= {"reads": "reads.py", "plain-block": "in_block.py"}
    return record_several(folder, oneflow_python, programs)


@pytest.mark.parametrize("kind", STEPS)
def test_steps_are_found_and_results_do_not_change(runs, kind):
    report = stepprof.analyze(runs / kind).to_dict()
    assert report["source"]["framework"] == "oneflow"
    assert report["steps"]["count"] == STEPS[kind]
    assert (runs / f"{kind}.txt").read_text() == (runs / f"plain-{kind}.txt").read_text() != ""


@pytest.mark.parametrize("kind", ["eager", "subclass", "closure", "workers"])
def test_every_step_has_every_phase(runs, kind):
    (timeline,) = load(runs / kind).timelines  # and a loader's workers record nothing
    for phase in ("data", "forward", "backward", "optimizer"):
        assert (timeline.phases[phase][1:] > 0).all(), phase
    assert timeline.settings.get("loader_workers", 0) == 2 * (kind == "workers")


@pytest.mark.parametrize(("kind", "phase"), [("graph", "graph"), ("inference", "forward")])
def test_a_graph_is_one_phase_whose_first_call_compiles(runs, kind, phase):
    (timeline,) = load(runs / kind).timelines
    assert (timeline.phases[phase] > 0).all()
    assert not timeline.phases["backward"].any()
    (compilation,) = [event for event in timeline.events if event.kind == "compile"]
    assert compilation.row == 0
    assert timeline.phases[phase][0] >= compilation.seconds
    assert "oneflow.nn.Graph" in {op.site.op for op in timeline.traces[0].ops}


def test_a_traced_step_has_ops_with_devices_shapes_modules_and_lines(runs):
    ops = [op.site for op in load(runs / "eager").timelines[0].traces[0].ops]
    products = {op.module: op for op in ops if op.op == "oneflow.matmul"}
    assert products.keys() == {"Sequential.0", "Sequential.3"}
    first = products["Sequential.0"]
    assert (first.device, first.kind, first.shapes) == ("cpu", "op", "[8, 8], [16, 8]")
    assert [f.line for f in first.stack if f.user][-1] == line_of("train.py", "forward")
    names = {"mul", "div", "sub", "pow", "mean", "adam_update"}
    assert {op.op for op in ops} >= {"backward", *(f"oneflow.{name}" for name in names)}


def test_reads_and_copies_are_listed_by_line(runs):
    expected = {
        "item": ("oneflow.item", "host_sync"),
        "numpy": ("oneflow.numpy", "device_copy"),
        "asarray": ("oneflow.numpy", "device_copy"),
        "tolist": ("oneflow.tolist", "device_copy"),
        "float": ("float", "host_sync"),
        "bool": ("bool", "host_sync"),
        "print": ("print", "host_sync"),
        "format": ("print", "host_sync"),
        "mask": ("oneflow.getitem", "host_sync"),
        "nonzero": ("oneflow.nonzero", "host_sync"),
        "copy": ("oneflow.to", "device_copy"),
        "to_global": ("oneflow.to_global", "device_copy"),
        "global copy": ("oneflow.to", "device_copy"),
        "global numpy": ("oneflow.numpy", "device_copy"),
    }
    suspects = stepprof.analyze(runs / "reads").to_dict()["suspects"]
    assert sorted((each["site"]["line"], each["op"], each["kind"]) for each in suspects) == sorted(
        (line_of("reads.py", tag), *call) for tag, call in expected.items()
    )
    for each in suspects:
        assert 0.7 < each["calls_per_step"] <= 1  # the last step may end before its last line
        if each["kind"] == "device_copy":
            assert each["bytes_per_step"] == pytest.approx(64 * each["calls_per_step"])


def test_a_block_leaves_oneflow_as_it_was_and_issues_no_barrier(runs):
    outcome = json.loads((runs / "plain-block.txt").read_text())
    assert (outcome["changed"], outcome["forbidden"]) == ([], 0)
    assert outcome["report"]["steps"]["count"] == 8
    assert outcome["report"]["phases"]["optimizer"] > 0
    assert "oneflow.matmul" in [op["op"] for op in outcome["bare"]["costliest_ops"]]


def test_with_a_device_in_use_cpu_ops_are_suspects_but_scalars_and_views_are_not(runs):
    suspects = json.loads((runs / "plain-block.txt").read_text())["placed"]["suspects"]
    made, used = (line_of("in_block.py", tag) for tag in ("made", "used"))
    assert {
        (each["op"], each["kind"], each["site"]["line"], each["origin"] and each["origin"]["line"])
        for each in suspects
    } == {("oneflow.linspace", "cpu_op", made, None), ("oneflow.exp", "cpu_op", used, made)}


def test_it_runs_in_oneflows_own_environment_with_nvtx(tmp_path, oneflow_python, listener):  # noqa: F811
    command = [oneflow_python, "-m", "stepprof", "run", PROGRAMS / "train.py", "eager"]
    result = check(support.call(command, cwd=tmp_path, env=listener))
    assert "24 steps in" in result.stderr
    calls = [line.split(" ", 3)[2:] for line in result.stderr.splitlines() if " stepprof p" in line]
    pushed = [call[1] for call in calls if call[0] == "push"]
    assert len(calls) == 2 * len(pushed)
    start = pushed.index("step 3")
    phases = ["data", "forward", "backward", "optimizer"]
    assert pushed[start : start + 6] == ["step 3", *phases, "step 4"]


@pytest.mark.parametrize("kind", [pytest.param("ddp", marks=pytest.mark.slow), "global"])
def test_two_ranks_record_and_merge(tmp_path, oneflow_python, kind):
    port = support.free_port()
    launch = ["-m", "oneflow.distributed.launch", "--nproc_per_node", 2, "--master_port", port]
    options = ["--sync-each-step"] if kind == "ddp" else []
    result = record(tmp_path, oneflow_python, *launch, PROGRAMS / "ranks.py", kind, options=options)
    assert "loss" in result.stdout
    timelines = load(tmp_path / "runs").timelines
    assert [(each.rank, each.world_size, len(each)) for each in timelines] == [
        (0, 2, 15),
        (1, 2, 15),
    ]
    report = stepprof.analyze(tmp_path / "runs").to_dict()
    lines = {each["site"]["line"] for each in report["suspects"]}
    assert lines == {
        line_of("ranks.py", tag) for tag in ("numpy", "to_global")[: 1 + (not options)]
    }
    # By default it adds no wait that another rank could be needed for, and says what that costs.
    assert ("op times" in [each["check"] for each in report["skipped_checks"]]) == (not options)
