"""Up to 3.12, Python copies a frame's variables for a profile function, and writes them back."""

import sys
import weakref

import pytest

import stepprof
from stepprof.api.sources import load
from stepprof.capture.patching import profile_hook
from stepprof.capture.patching.frame_variables import CopyGuard


class Thing:
    pass


def listener(frame, event, callee):
    pass


@pytest.fixture(autouse=True)
def no_debugger():
    """Under a line counter the copies are left alone."""
    before = sys.gettrace()
    sys.settrace(None)
    yield
    sys.settrace(before)


def test_a_tensor_dies_at_once_after_a_traced_step(tmp_path):
    torch = pytest.importorskip("torch")
    references, died = [], []
    with stepprof.profile(tmp_path, quiet=True, trace_steps=[2]) as prof:
        hidden = None
        for _ in prof.steps(range(5)):
            # No call may stand between these two lines, or it would refresh the copy.
            hidden = None
            died += [reference() is None for reference in references[-1:]]
            hidden = torch.ones(3).sin()
            references.append(weakref.ref(hidden))
    assert [bool(trace.ops) for trace in load(tmp_path).timelines[0].traces] == [True]
    assert died == [True] * 4


def test_a_loop_in_a_method_keeps_no_earlier_step_s_tensor(tmp_path):
    """A timed step looks for the method's `self`, and the traced step follows it."""
    torch = pytest.importorskip("torch")

    class Trainer:
        def fit(self):
            model = torch.nn.Linear(4, 4)
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
            earlier, stale = [], []
            for step in range(16):
                logits = model(torch.ones(2, 4))
                stale += [step for each in earlier if each() is not None]
                earlier.append(weakref.ref(logits))
                logits.sum().backward()
                optimizer.step()
            return stale

    with stepprof.profile(tmp_path, quiet=True) as prof:
        assert Trainer().fit() == []
    assert prof.report().normal_step.modules and prof.report().costliest_ops


def test_what_locals_gave_the_program_stays_as_it_was(tmp_path):
    torch = pytest.importorskip("torch")

    def train(prof, rate=0.1):
        settings = locals()
        for _ in prof.steps(range(5)):
            hidden = torch.ones(3).sin()
            hidden.cos()
        return settings

    with stepprof.profile(tmp_path, quiet=True, trace_steps=[2]) as prof:
        settings = train(prof)
    assert sorted(settings) == ["prof", "rate", "torch"]
    assert load(tmp_path).timelines[0].traces[0].ops


def test_variables_cells_and_a_debugger_s_own_names_are_kept():
    plain, cell = Thing(), Thing()
    sys._getframe().f_locals["added"] = 1

    def inner():
        assert profile_hook.add(listener)
        id(cell)
        assert profile_hook.remove(listener)
        CopyGuard().end()
        # A later listener writes the emptied copies back, unless Python refills them first.
        assert profile_hook.add(listener)
        id(cell)
        return cell

    found = inner()
    id(plain)
    assert profile_hook.remove(listener)
    assert found is cell and type(plain) is Thing
    assert sys._getframe().f_locals["added"] == 1


@pytest.mark.parametrize("install", [sys.setprofile, sys.settrace])
def test_no_variable_is_deleted_from_inside_a_listener_that_has_removed_itself(install):
    def leaving(*arguments):
        install(None)
        CopyGuard().end()
        heard.append(arguments[1])

    def work(value):
        return value

    heard = []
    install(leaving)
    assert work(7) == 7
    assert heard == ["call"]


def test_what_is_assigned_while_the_listener_runs_is_not_undone():
    torch = pytest.importorskip("torch")
    from stepprof.capture.instruments.ops.op_watch import OpWatch
    from stepprof.capture.patching.observer import Observer

    should_stop = False

    def request_stop(_):
        """It runs inside the listener, as a signal handler or another thread may."""
        nonlocal should_stop
        should_stop = True

    watch = OpWatch(Observer(pytest.fail), request_stop, lambda _: None)
    assert watch.start()
    torch.ones(2)
    watch.stop()
    assert should_stop
