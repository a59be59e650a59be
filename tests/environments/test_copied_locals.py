"""Python 3.10 copies a frame's variables for a profile function, and writes the copy back."""

import sys
import weakref

import pytest

import stepprof
from stepprof.api.sources import load
from stepprof.capture import profile_hook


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


def test_variables_cells_and_a_debugger_s_own_names_are_kept():
    plain, cell = Thing(), Thing()
    sys._getframe().f_locals["added"] = 1

    def inner():
        assert profile_hook.add(listener)
        id(cell)
        assert profile_hook.remove(listener)
        profile_hook.drop_copied_locals()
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
        profile_hook.drop_copied_locals()
        heard.append(arguments[1])

    def work(value):
        return value

    heard = []
    install(leaving)
    assert work(7) == 7
    assert heard == ["call"]


def test_what_is_assigned_while_the_listener_runs_is_not_undone():
    torch = pytest.importorskip("torch")
    from stepprof.capture.importlib_bootstrap_style import Observer
    from stepprof.capture.pytorch.op_watch import OpWatch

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
