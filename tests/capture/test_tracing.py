"""Which steps are traced, on a fake clock."""

import math
from unittest.mock import Mock

from stepprof.capture.live_steps import LiveSteps
from stepprof.capture.tracing import Tracing

NORMAL_S = 0.01


def traced(stalls, steps=100):
    """`stalls` maps a step to its extra seconds. Returns why each traced step was traced."""
    adapter, live = Mock(), LiveSteps()
    tracing, now, reasons = Tracing(live, Mock(), None), 1.0, {}
    tracing.timed.next_index = math.inf  # Modules are timed on the real clock.
    for step in range(steps):
        if tracing.has_plans or step - 1 in stalls:
            tracing.end_step(adapter, now)
        live.finder.starts.add(now)
        live.catch_up()
        if tracing.has_plans:
            tracing.start_step(adapter, None, after_slow=step - 1 in stalls)
        if tracing.collector:
            reasons[step] = tracing.collector.reason
        now += NORMAL_S + stalls.get(step, 0)
    return reasons


EVERY_TENTH = dict.fromkeys(range(9, 100, 10), 0.5)


def test_an_even_run_has_one_traced_step():
    assert traced({}) == {6: "normal"}


def test_a_rhythm_is_traced_once_on_its_third_beat():
    assert traced(EVERY_TENTH) == {6: "normal", 29: "slow"}


def test_hiccups_between_the_beats_do_not_move_them():
    hiccups = dict.fromkeys([15, 22, 26, 35, 41, 53], 0.03)
    assert traced(hiccups | EVERY_TENTH) == {6: "normal", 29: "slow"}


def test_hiccups_get_three_tries_and_leave_one_for_a_real_stall():
    hiccups = dict.fromkeys([10, 12, 15, 20, 27, 36, 47], 0.03)
    reasons = traced(hiccups | dict.fromkeys([69, 79, 89], 0.5))
    assert [step for step in reasons if reasons[step] == "slow"] == [14, 18, 25, 89]
