"""A module is listed as changed only where its interval excludes chance."""

import numpy as np

from stepprof.analysis.analyze import analyze_recording
from stepprof.analysis.comparison import compare_reports
from stepprof.recording.model import (
    ALL_PASSES,
    PHASES,
    Module,
    ModuleTime,
    Recording,
    Spent,
    TimedStep,
    Timeline,
)

NAMES = [f"part_{letter}" for letter in "abcdefghijklmnopqrst"]


def report(seed, first_s=0.001):
    """Twenty modules, whose times differ by a fifth between the six steps that timed them."""
    random, usual = np.random.default_rng(seed), np.array([first_s] + [0.001] * 19)
    timed = []
    for row in range(10, 70, 10):
        seconds = usual * random.lognormal(0, 0.2, len(NAMES))
        spent = {Module("Net", n, "Linear"): s for n, s in zip(NAMES, seconds, strict=True)}
        spent[ALL_PASSES] = seconds.sum()
        timed.append(
            TimedStep(row, {m: ModuleTime(1, Spent(s), Spent(0)) for m, s in spent.items()})
        )
    steps = usual.sum() * random.lognormal(0, 0.02, 100)
    phases = dict.fromkeys(PHASES, 0 * steps) | {"forward": steps}
    timeline = Timeline.from_durations(steps, phases=phases, timed_steps=timed)
    return analyze_recording(Recording([timeline]))


def changed_modules(before, after):
    changes = compare_reports([before], [after]).to_dict()["changes"]
    return {each["name"]: each["interval"] for each in changes if each["kind"] == "module"}


def test_noise_seldom_changes_a_module():
    assert sum(bool(changed_modules(report(n), report(100 + n))) for n in range(40)) <= 4


def test_a_module_that_takes_three_times_as_long_is_listed_alone():
    ((name, (low, high)),) = changed_modules(report(1), report(2, first_s=0.003)).items()
    assert name == "part_a" and 1 < low < 3 < high
