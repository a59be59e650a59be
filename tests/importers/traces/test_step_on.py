"""Steps that the user names with --step-on."""

import pytest
from pytest import approx

import stepprof
from stepprof.errors import StepprofError
from stepprof.importers import import_path
from tests.importers.traces.programs import FETCH, US, Program, training, write_export


def loop(**options):
    """Four turns of 1000 microseconds under one mark. The second has 5000 more at its end."""
    program = Program(**options)
    with program.span("ProfilerStep#9"):
        for number in range(4):
            with program.function("app/engine.py(7): turn"):
                program.pause(FETCH, 100)
                with program.span("## Forward ##"), program.function("nn.Module: UNet_0"):
                    program.pause(f"decode {number}", 200)
                program.pause("loss.backward", 300)
                program.pause("Optimizer.step#AdamW.step", 50)
                with program.span("log (all)"), program.span("log (all)"):
                    program.idle(150)
                program.pause("app/meter.py(3): turn", 200, "python_function")
            program.idle(5000 if number == 1 else 0)
        program.idle(9000)
    return program


@pytest.mark.parametrize(
    ("name", "first_start"),
    [
        ("data", 0),
        ("forward", 100),
        ("backward", 300),
        ("log (all)", 650),
        ("decode", 100),
        ("UNet", 100),
        ("UNet.forward", 100),
        ("turn", 0),
        ("Engine.turn", 0),
        ("meter.turn", 800),
    ],
)
def test_each_call_of_the_name_starts_a_step(tmp_path, name, first_start):
    (timeline,) = import_path(str(loop().write_trace(tmp_path / "t.json")), step_on=name).timelines
    assert timeline.start_s[0] / US == approx(first_start)
    assert timeline.duration_s / US == approx([1000, 6000, 1000, 1000])
    assert timeline.numbers.tolist() == [0, 1, 2, 3]
    assert timeline.step_source == f"calls of {name} (--step-on)"


@pytest.mark.parametrize("name", ["optimizer", "AdamW", "AdamW.step", "torch.optim.AdamW"])
def test_an_update_ends_a_step_as_in_a_live_run(tmp_path, name):
    (timeline,) = import_path(str(loop().write_trace(tmp_path / "t.json")), step_on=name).timelines
    assert timeline.duration_s / US == approx([550, 1000, 6000, 1000])


def test_every_rank_of_a_folder_is_cut_by_the_name(tmp_path):
    for rank in range(2):
        loop(pid=100 + rank).write_trace(tmp_path / f"{rank}.json", rank)
    assert [len(each) for each in import_path(str(tmp_path), step_on="data").timelines] == [4, 4]


def test_a_process_without_the_name_is_no_rank_of_an_export(tmp_path):
    launcher = Program(pid=99)
    launcher.pause("spawn", 10)
    path = write_export(tmp_path / "t.sqlite", launcher, loop())
    (timeline,) = import_path(str(path), step_on="decode").timelines
    assert timeline.duration_s / US == approx([1000, 6000, 1000, 1000])


@pytest.mark.parametrize("name", ["decod", "urn", "SGD", "("])
def test_a_name_that_fits_nothing_is_an_error(tmp_path, name):
    trace = loop().write_trace(tmp_path / "t.json")
    with_cuda = write_export(tmp_path / "cuda.sqlite", _launches())
    for path in (trace, with_cuda, write_export(tmp_path / "t.sqlite", loop())):
        with pytest.raises(StepprofError, match="fits no range or Python function") as caught:
            stepprof.analyze(path, step_on=name)
        assert f"--step-on {name} " in str(caught.value)
        assert "\n" not in str(caught.value)


def _launches():
    program = Program()
    for _ in program.steps(3):
        program.launch(5)
    return program


def test_a_phase_that_no_range_marks_is_an_error(tmp_path):
    with pytest.raises(StepprofError, match="--step-on forward fits no range"):
        stepprof.analyze(training().write_trace(tmp_path / "t.json"), step_on="forward")


STATS = """Time (%),Total Time (ns),Num Calls,Avg (ns),Min (ns),Max (ns),Name
100.0,1000,10,100.0,100,100,cudaLaunchKernel
"""


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("".join(f"step {n} loss 1.0 time 0.5s\n" for n in range(30)), "a log or a table"),
        ("step,step_time\n" + "".join(f"{n},0.5\n" for n in range(30)), "a log or a table"),
        (STATS, "summary statistics"),
    ],
    ids=["log", "table", "statistics"],
)
def test_a_file_with_nothing_to_cut_is_an_error(tmp_path, text, cause):
    path = tmp_path / "run.txt"
    path.write_text(text)
    stepprof.analyze(path)
    with pytest.raises(StepprofError, match=f"--step-on needs a recording or a trace, and {cause}"):
        stepprof.analyze(path, step_on="forward")


def test_a_sequence_of_times_is_an_error():
    with pytest.raises(StepprofError, match="a sequence of times holds steps that are already cut"):
        stepprof.analyze([0.1] * 30, step_on="forward")
