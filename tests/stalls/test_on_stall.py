"""`profile(on_stall=...)`, in programs that mark their steps and so need no framework."""

import json
import sys
from collections import Counter

import pytest

import stepprof
from stepprof.api.follower import News
from tests.replay import store
from tests.support import STEPPROF, call, write_script
from tests.views.samples import GrowingFile

PROGRAM = """
    import json, sys, threading, time, stepprof
    stalls, threads = [], set()
    def on_stall(stall):
        stalls.append(stall)
        threads.add(threading.get_ident())
        {action}
    def steps():
        yield from range(40)
        deadline = time.monotonic() + 100
        while not any(each.step == 20 for each in stalls):  # It must come while training goes on.
            assert time.monotonic() < deadline
            yield 0
        yield 20
    with stepprof.profile(quiet=True, on_stall=on_stall) as prof:
        for count, step in enumerate(prof.steps(steps()), 1):
            time.sleep(0.02)
            if step == 20:
                time.sleep(1.2)
    assert threading.get_ident() not in threads and threading.active_count() == 1
    assert "numpy" not in sys.modules
    print(json.dumps([count, [each._asdict() for each in stalls if each.seconds > 1]]))
"""


@pytest.mark.parametrize(
    ("command", "action"),
    [
        ([sys.executable], "raise SystemExit('no pager')"),
        pytest.param([*STEPPROF, "run", "-q"], "", marks=pytest.mark.slow),
    ],
)
def test_each_stall_is_told_once_and_an_error_stops_nothing(tmp_path, command, action):
    script = write_script(tmp_path, PROGRAM.format(action=action))
    write_script(tmp_path, "raise ImportError('the program has its own')", "queue.py")
    result = call([*command, script], cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    count, stalls = json.loads(result.stdout)
    assert [each["step"] for each in stalls] == [20, count - 1]
    for stall in stalls:
        assert (stall["cause"], stall["site"][:3]) == ("user_code", [str(script), 19, "<module>"])
    assert len(result.stderr.splitlines()) == result.stderr.count("no pager") == bool(action)


def test_a_failed_analysis_is_one_warning(tmp_path):
    write_script(tmp_path, "raise ImportError('broken')", "numpy.py")
    script = """
        import stepprof
        with stepprof.profile(quiet=True, on_stall=print) as prof:
            print(sum(prof.steps(range(10))))
    """
    command = [sys.executable, write_script(tmp_path, script)]
    result = call(command, cwd=tmp_path, env={"STEPPROF_DEBUG": ""})
    assert (result.returncode, result.stdout) == (0, "45\n")
    assert len(result.stderr.splitlines()) == 1 and "no longer reported" in result.stderr


def test_no_step_is_lost_or_repeated_as_the_window_moves(tmp_path):
    file = GrowingFile(tmp_path)
    news, found = News(file.path, since=0.0, every=64), []
    times = [2.1 if step % 170 == 99 else 0.1 for step in range(2000)]
    for first, end in zip([0, 50, 900, 901, 1300], [50, 900, 901, 1300, 2000], strict=True):
        file.add_steps(times[first:end])
        found += news.look(is_last=end == 2000)
    stalls = [each[1:3] for each in found if each[0] == "stall"]
    assert stalls == [[step, pytest.approx(2.0, rel=0.01)] for step in range(99, 2000, 170)]
    means = {each[1]: each[2] for each in found if each[0] == "means"}
    assert list(means) == [*range(63, 2000, 64), 1999]
    assert means[127] == pytest.approx(0.1 + 2.0 / 64)


def test_it_must_be_callable():
    with pytest.raises(stepprof.StepprofError, match="on_stall must be a function"):
        stepprof.profile(on_stall="print")


def test_a_step_with_two_causes_is_told_as_the_report_has_it(tmp_path):
    (file,) = store.unpack("accounting/save_after_validation", tmp_path).iterdir()
    told = Counter()
    for _, _, seconds, cause, _ in News(file, since=0.0, every=0).look(is_last=True):
        told[cause] += seconds
    lost = {each.cause: each.lost_s for each in stepprof.analyze(file).findings if each.is_spike}
    assert lost.keys() == {"evaluation", "checkpoint"}
    assert told == pytest.approx(lost, rel=0.02)
