"""Each known format, on seeded runs with known steps, stalls, restarts and interleaved ranks."""

import random
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest

from stepprof.importers.steptimes import formats
from tests.importers.steptimes import producers
from tests.importers.steptimes.reading import read, report

SEEDS = [*range(8), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(8, 60))]
WRITERS = [(name, write) for name, writers in producers.LINES.items() for write in writers]
ONE_STEP_A_ROW = (producers.timm, producers.verl)


def plan(chance, count, usual, stall_s):
    """Step times, and the numbers of up to three steps that stall."""
    times = [usual * chance.uniform(0.98, 1.02) for _ in range(count)]
    stalled = sorted(chance.sample(range(count // 5, count - count // 10), chance.randrange(4)))
    for step in stalled:
        times[step - 1] += stall_s
    return times, stalled


def interleave(chance, lines, ranks, prefix=""):
    """Each rank writes every line, and one may be a line behind the others."""
    turns = [
        (at + chance.uniform(0, 1.3), rank) for at in range(len(lines)) for rank in range(ranks)
    ]
    rest = [iter(lines) for _ in range(ranks)]
    return [prefix.format(rank) + next(rest[rank]) for _, rank in sorted(turns)]


def check(lines, name, times, usual, stalled, stall_s, unseen_steps=0, runs=1):
    """`unseen_steps` may be missing, since a clock cannot time the first row of a run."""
    found = report(lines)
    steps = found.timeline
    spans = np.ones(len(steps), int) if steps.spans is None else steps.spans
    assert any(f"format of {name}" in note for note in found.notes)
    assert len(times) - unseen_steps <= spans.sum() <= len(times)
    missing_s = (len(times) - spans.sum()) * usual
    assert found.steps.total_s + missing_s == pytest.approx(sum(times), rel=0.02, abs=2)
    # A clock of whole seconds blurs the end of each stall and of each run.
    rounding_s = (len(stalled) + runs) / len(times)
    assert found.steps.normal_s == pytest.approx(usual, rel=0.06, abs=rounding_s)
    holds_one = [
        any(n - span < s <= n for s in stalled)
        for n, span in zip(steps.numbers, spans, strict=True)
    ]
    last_run = np.flatnonzero(np.diff(steps.numbers, prepend=np.inf) <= 0)[-1]
    told = {step for each in found.findings for step in each.steps}
    assert told == set(steps.numbers[last_run:][holds_one[last_run:]].tolist())
    lost_s = sum(each.lost_s for each in found.findings)
    assert lost_s == pytest.approx(stall_s * len(stalled), rel=0.15, abs=len(stalled))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("name", "write"), WRITERS, ids=[each.__name__ for _, each in WRITERS])
def test_lines_give_back_the_run(name, write, seed):
    chance = random.Random(f"{write.__name__} {seed}")
    stride = 1 if write in ONE_STEP_A_ROW else chance.choice([1, 10, 20])
    stride = max(stride, 10) if write is producers.mmengine else stride
    usual, count = chance.choice([0.08, 0.31, 1.3, 7.0]), stride * chance.randrange(60, 120)
    stall_s = 4 + 3 * usual * stride
    times, stalled = plan(chance, count, usual, stall_s)
    ending = chance.choice(["whole", "resumed", "rolled back", "jumped"])
    stop = count if ending == "whole" else stride * (count // stride // 8)
    first = stop + stride * {"rolled back": -6, "jumped": 500}.get(ending, 0)
    later = producers.START + timedelta(hours=5)
    runs = [producers.logged(write, times[:stop], stride, 0, 90_000)]
    runs.append(producers.logged(write, times[stop:], stride, first, 90_000, later))
    is_table = runs[0][0].startswith("{")
    ranks, prefix = (
        chance.choice([1, 1, 4]),
        chance.choice(["", "[rank{}]: "] if not is_table else [""]),
    )
    lines = interleave(chance, runs[0], ranks, prefix)
    if ending == "resumed" and not is_table:
        lines.append(f"{later:%F %T} Resuming from the last checkpoint")
    lines += interleave(chance, runs[1], ranks, prefix)
    stalled = [step + first - stop for step in stalled]
    check(lines, name, times, usual, stalled, stall_s, 2 * stride, runs=1 + (ending != "whole"))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("stride", [10, 20])
def test_a_mean_of_twenty_steps_counts_each_stall_once(stride, seed):
    chance, lines, total_s = random.Random(seed), [], 0
    count = 20 * chance.randrange(10, 40)
    for epoch in range(6):
        waits = [4.0, *[0.001] * (count - 1)]  # The loader starts its workers.
        times = [0.2 * chance.uniform(0.98, 1.02) + wait for wait in waits]
        times[count // 2 + 3] += 9 * (epoch == 3)
        lines += producers.torchvision(times, waits, stride, epoch)
        total_s += sum(times)
    found = report(lines)
    assert found.steps.total_s == pytest.approx(total_s, rel=0.003)
    told = [(each.cause, each.period, round(each.lost_s)) for each in found.findings]
    assert told == [("data_wait", count, 20), ("unknown", None, 9)]


@pytest.mark.parametrize("epochs", [1, 3])
def test_a_number_after_the_slash_that_counts_up_is_the_step(epochs):
    at = [producers.START + timedelta(seconds=20 * row) for row in range(30 * epochs)]
    found = report(
        [f"{t:%F %T} TRAIN Batch {n // 30}/{n % 30 * 100} loss 1.9" for n, t in enumerate(at)]
    )
    assert found.steps.normal_s == pytest.approx(0.2)
    assert found.steps.total_s == pytest.approx(20 * (len(at) - 1))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", producers.BARS)
def test_bars_give_back_the_run(name, seed):
    chance, draw = random.Random(f"{name} {seed}"), producers.BARS[name]
    usual = chance.choice([0.06, 0.13, 0.7] if name == "Keras" else [0.03, 0.13, 0.7, 2.6, 40.0])
    epochs, length = (
        1 if name.startswith("Hugging") else chance.choice([1, 4]),
        chance.randrange(60, 200),
    )
    stall_s = 4 + 3 * usual
    times, stalled = plan(chance, epochs * length, usual, stall_s)
    abandoned = [usual] * chance.choice([0, 0, 20])
    ranks = chance.choice([1, 1, 3])
    lines = interleave(chance, draw(abandoned, length), ranks) if abandoned else []
    drawn = []
    for epoch in range(epochs):
        options = {"epoch": epoch} if name in ("Lightning", "Keras") else {}
        drawn += draw(times[epoch * length : (epoch + 1) * length], **options)
    lines += interleave(chance, drawn, ranks)
    check("\r".join(lines) + "\n", name, abandoned + times, usual, stalled, stall_s)


def test_a_bar_shows_a_stall_that_is_shorter_than_its_clock_can():
    times = [0.5 if step % 25 == 0 else 0.2 for step in range(1, 211)]
    for draw in (producers.tqdm, producers.lightning, producers.keras):
        (finding,) = report(draw(times)).findings
        assert (finding.period, finding.lost_s) == (25, pytest.approx(2.4, rel=0.15))


def test_megatron_stops_its_own_timer_to_evaluate_and_save():
    lines = []
    for step in range(1, 101):
        lines.append(
            f" iteration {step}/ 100 | elapsed time per iteration (ms): 2000.0 | lm loss: 1"
        )
        lines += ["    save-checkpoint ......................: (9000.00, 9000.10)"] * (
            step % 20 == 10
        )
    (finding,) = report(lines).findings
    assert (finding.cause, finding.period, finding.lost_s) == ("checkpoint", 20, pytest.approx(45))


def test_a_column_overrules_a_format():
    lines = producers.logged(producers.verl, [10.0] * 20, 1)
    (steps,) = read(lines, column="timing_s/gen").timelines
    assert set(steps.duration_s) == {6.0}


def test_every_format_is_tested_and_documented():
    names = {each.name for each in (*formats.FORMATS, *formats.TQDM_USERS, formats.KERAS)}
    assert names == {*producers.LINES, *producers.BARS, "torchvision"}
    manual = (Path(__file__).parents[3] / "docs/importing.md").read_text()
    assert [name for name in names if f"| {name} |" not in manual] == []
