"""Phases against the program's own timers."""

import json

import pytest


@pytest.mark.parametrize(
    "framework",
    [
        pytest.param("torch", marks=pytest.mark.also_live),
        pytest.param("oneflow", marks=[pytest.mark.oneflow, pytest.mark.also_live]),
        "lightning",
    ],
)
def test_each_phase_takes_what_the_program_measured(run_of, framework):
    report = run_of(f"phases/{framework}")
    measured = json.loads(report["stdout"].splitlines()[-1])
    assert report["steps"]["count"] == 30
    assert report["phases"] == pytest.approx(measured, rel=0.1)
    assert report["steps"]["total_s"] == pytest.approx(sum(measured.values()), rel=0.03)
