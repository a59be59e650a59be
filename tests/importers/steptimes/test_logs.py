"""Logs in the shapes that well-known trainers print, written here with known step times."""

import io
from datetime import datetime, timedelta
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import pytest

from tests.importers.steptimes.reading import read, refusal, slow_steps, step_times, timeline

NEW_YEARS_EVE = datetime(2023, 12, 31, 23, 59, 45)  # so each run crosses midnight and the year


class Step(NamedTuple):
    n: int
    s: float
    total: float
    at: datetime
    mean: float  # since the start

    @property
    def ms(self):
        return self.s * 1000

    @property
    def clock(self):
        return f"{int(self.total) // 60:02d}:{int(self.total) % 60:02d}"


def run(times=None, start=NEW_YEARS_EVE):
    times = times or step_times()
    return [
        Step(n, s, total, start + timedelta(seconds=total), total / n)
        for n, (s, total) in enumerate(zip(times, accumulate(times), strict=True), 1)
    ]


def log(template, steps=None):
    return [template.format(**step._asdict(), ms=step.ms, clock=step.clock, rate=1 / step.s)
            for step in steps or run()]  # fmt: skip


EXACT = [
    "iter {n}: loss 3.1820, time {ms:.2f}ms, mfu 10.41%",
    "step {n:4d}/120 | loss nan (+nanz)| lr 6.00e-04 | {ms:.2f} ms | 37.4% bf16 MFU | 144 tok/s",
    "step {n:5d} | loss: 3.2 | lr 6.0e-04 | norm: 0.3 | dt: {ms:.2f}ms | tok/sec: 1000.5",
    " iteration {n:7d}/ 120 | consumed samples: 48 | elapsed time per iteration (ms): {ms:.1f} |"
    " global batch size: 16 | number of skipped iterations: 0 | samples per second: 0.9 |",
    "steps: {n} loss: 12.6360 iter time (s): {s} samples/sec: 1.055",
    "Training epoch 0, iteration {n}/149 | lr: 3e-05 | global_batch_size: 1 | global_step: {n} |"
    " reduced_train_loss: 1.2 | train_step_timing in s: {s} | val_loss: 4.106",
    "I{at:%m%d %H:%M:%S.%f} 1383 metric_logger.py:226] completed step: {n}, seconds: {s},"
    " TFLOP/s/device: 350.8, Tokens/s/device: 19222.1, loss: 12.9",
    "INFO:tensorflow:global step {n}: loss = 79.3501 ({s} sec/step)",
    "Epoch: [0][{n:4d}/120]\tTime {s:6.4f} ({mean:6.3f})\tData  0.002 ( 0.004)\tLoss 3.2 (3.4)",
    "Train: 0 [{n:4d}/120 (  4%)]  Loss: 6.9 (6.9)  Time: {s}s,  410.21/s  ({mean:.3f}s,  390.10/s)"
    "  LR: 1.000e-05  Data: 0.012 (0.031)",
    "Epoch: [3]  [{n:3d}/120]  eta: 0:12:01  lr: 0.0001  img/s: 812.3  loss: 6.9 (6.9)  time: {s}"
    "  data: 0.0002  max mem: 9000",
    "Epoch: [1/120][{n}/3368] Data 0.002 (0.574) Batch {s} ({mean:.3f}) Remain 436:08:39 Loss 1.8",
    "{at:%m/%d %H:%M:%S} - mmengine - INFO - Epoch(train)  [1][{n:3d}/120]  lr: 1.0e-02"
    "  eta: 1 day, 2:03:04  time: {s}  data_time: 0.0010  memory: 3086  loss: 6.8",
    "{at:%Y/%m/%d %H:%M:%S} - mmengine - INFO - Iter(train) [{n:4d}/120]  eta: 0:03:04  time: {s}",
    "| epoch   1 step {n:8d} | {n:6d} batches | lr 0.00013 | ms/batch {ms:.2f} | loss  6.85",
    "| epoch   1 | {n:5d}/ 2983 batches | lr 20.00 | ms/batch {ms:.2f} | loss  6.85 | ppl 9.1",
    "Training iter {n}, loss=0.4051 ({s}s)",
    "step {n:05d}/01000 (1.20%) | loss: 3.2 | dt: {ms:.2f}ms | total time: {mean:.2f}m",
    "Train: [0/300][{n}/1251]\teta 0:10:00 lr 0.0001\ttime {s} ({mean:.4f})\tloss 6.9 (6.9)",
    "[epoch:  0, iter: {n}, lr:(2.0e-04,)] [eta: 1 day, 2:03:04, time (data): {s} (0.003)]",
    "step {n} fwd: 12.0 ms, bwd: 20.1 ms, step: {ms:.1f} ms",
    "[step={n}/120,epoch=1] throughput/batches_per_second={rate:.6f}",
    "   1/100   3.2G   1.1   640:  45%|████▌     | {n}/120 [{clock}<00:03,  {rate:.6f}it/s]",
    "{n}it [{clock},  {rate:.6f}it/s]",
    "Step {n} took {s} seconds",
    "step {n} | 1.5ms data, {ms:.1f}ms step, 80s left",
    "step {n} time {ms:.1f} (ms) loss=2.0",
    "iter {n} fwd 80.0ms bwd 150.0ms step 9.0ms total {ms:.1f}ms",
    "step {n} scheduler_step_time 0.01 time {s}",
    "step {n} time: {ms:.1f} ± 2.5 ms",
    "Time taken for batch {n} is {s} sec",
    "Time for iteration {n}/120: {s}",
    "{{'step': {n}, 'dt': np.float64({s})}}",
    "step {n} time_steps 500 dt {s}",
    "step={n} loss=0.3 step_time_ms={ms:.1f} fwd_time_ms=12.0 eta_s=100",
    "step {n} loss 0.3 ms {ms:.1f}",
    "{{'loss': 2.5, 'step': {n}, 'step_time': {s}, 'epoch': 0.01}}",
    "step {n}: loss 2.1, {rate:.6f} it/s",
    "Step {n}: Train loss 2.1, Learning Rate 1e-05, It/sec {rate:.6f}, Tokens/sec 512.0",
    "\x1b[32mstep\x1b[0m: \x1b[1m{n}\x1b[0m  time: \x1b[1m{s}\x1b[0m s",
    "[{n}/120] loss: 0.31, batch time: {s}",
    "epoch: 1, step: {n}, loss: 0.3, reader_cost: 0.001 s, batch_cost: {s} s, ips: 3.2 images/s",
]


@pytest.mark.parametrize("template", EXACT)
def test_a_logged_duration_is_read_as_logged(template):
    steps = timeline(["max_iters = 120", "eval_interval: 40", "timeout 30 s", *log(template)])
    assert steps.numbers.tolist() == list(range(1, 121))
    assert steps.duration_s == pytest.approx(step_times(), abs=1e-4)
    assert steps.spans is None
    assert steps.events == []


CLOCKED = [
    "[rank0]:[titan] {at:%Y-%m-%d %H:%M:%S,%f} - root - INFO - step: {n:2d}  loss: 6  tps: 2,280",
    "[{at:%Y-%m-%d %H:%M:%S,%f}] [INFO] [logging.py:96:log_dist] [Rank 0] step={n}, skipped=0",
    "{at:%Y-%m-%dT%H:%M:%S.%f}Z step {n} loss 2.0",
    "{at:%m/%d/%Y %H:%M:%S.%f} - INFO - __main__ - Step {n}, loss 2.0",
    "{at:%d.%m.%Y %H:%M:%S.%f} Iteration {n}, loss 2.0",
    "{at:%H:%M:%S.%f} step {n} loss 2.0 eta 1:02:03",
    "{at:%b %d %I:%M:%S.%f %p} host train[77]: step {n} loss 2.0",
    "[{at:%m/%d %H:%M:%S.%f} d2.utils.events]: eta: 0:10:00 iter: {n} total_loss: 0.1",
    "I{at:%m%d %H:%M:%S.%f} 1383 train.py:22] Iteration {n}, loss = 0.3",
    "step:{n}/120 train_loss:3.2 train_time:{total:.3f}s step_avg:{mean:.2f}s",
    "step {n} loss 2.0 elapsed {total:.3f} remaining 100.0",
    "step {n} loss 2.0 time {total:.3f}",
    "step {n} " + "metric 0.1234 " * 12 + "at {at:%F %T.%f}",
    "| epoch 001: {n} / 343 loss=6.6, wps=644, num_updates={n}, wall={total:.3f}",
]


@pytest.mark.parametrize("template", CLOCKED)
def test_a_clock_gives_differences(template):
    steps = timeline(log(template))
    assert steps.numbers.tolist() == list(range(2, 121))
    assert steps.duration_s == pytest.approx(step_times()[1:], abs=2e-3)
    assert np.diff(steps.start_s) == pytest.approx(steps.duration_s[:-1], abs=2e-3)


def test_timestamps_beat_a_smoothed_field():
    template = "[{at:%m/%d %H:%M:%S}] eta: 1:00:00  iter: {n}  loss: 0.1  time: 1.0012"
    recording = read(log(template, run(step_times(1000, 1.0, 90.0, 200))[19::20]))
    (steps,) = recording.timelines
    assert slow_steps(steps) == [200, 400, 600, 800, 1000]
    assert set(steps.spans) == {20}
    assert "timestamps" in steps.step_source
    assert any('"time"' in note for note in recording.notes)


def test_a_column_can_be_insisted_on():
    template = "[{at:%m/%d %H:%M:%S}] iter: {n}  time: 1.0012  gpu: {ms:.1f}"
    lines = log(template, run(step_times(200, 1.0, 90.0)))
    assert set(timeline(lines, column="time").duration_s) == {1.0012}
    assert slow_steps(timeline(lines, column="gpu", unit="ms")) == [40, 80, 120, 160, 200]
    assert '"gpu"' in refusal(lines, column="nothing")


def test_timestamps_tell_the_unit_of_a_bare_field():
    steps = timeline(log("{at:%F %T.%f} step {n} time {ms:.1f}"))
    assert steps.duration_s == pytest.approx(step_times(), abs=1e-4)
    assert "milliseconds" in steps.step_source


def test_timestamps_show_that_a_field_sums_its_steps():
    steps = timeline(log("{at:%F %T.%f} step {n} time 5.0", run([0.5] * 200)[9::10]))
    assert steps.duration_s == pytest.approx([0.5] * 20)
    assert set(steps.spans) == {10}


@pytest.mark.parametrize("usual", [0.13, 0.7, 1.3, 2.6])
def test_a_clock_of_whole_seconds_makes_no_false_spikes(usual):
    steps = timeline(log("{at:%F %T} step {n} loss 1", run(step_times(400, usual, 15.0, 100))))
    assert slow_steps(steps) == [100, 200, 300, 400]
    assert np.median(steps.duration_s) == pytest.approx(usual, rel=0.05)


def test_samples_are_not_taken_for_means():
    steps = timeline(log("iter {n}: loss 3.1, time {ms:.2f}ms", run()[9::10]))
    assert steps.spans is None
    assert np.diff(steps.start_s)[0] == pytest.approx(2.5, rel=0.05)


def test_the_timer_that_holds_the_whole_step_wins():
    inner = log("steps: {n} loss: 1.0 iter time (s): 0.240")
    outer = log(" iteration {n}/ 120 | elapsed time per iteration (ms): {ms:.1f} | lm loss: 1.0")
    lines = [line for pair in zip(inner, outer, strict=True) for line in pair]
    assert slow_steps(timeline(lines)) == [40, 80, 120]


def test_other_work_becomes_events_on_the_row_that_holds_it():
    lines = ["Will save a checkpoint and run evaluation later"]
    for step, line in zip(run(), log("iter {n}: loss 3.1, time {ms:.2f}ms"), strict=True):
        if step.n % 40 == 0:
            lines += [f"Test: [{n}/200]  eta: 0:00:01  loss: 1.0  time: 0.01" for n in range(200)]
            lines.append("saving checkpoint to out")
        lines.append(line)
    steps = timeline(lines)
    assert len(steps) == 120
    assert [(steps.numbers[each.row], each.kind) for each in steps.events] == [
        (number, kind) for number in (40, 80, 120) for kind in ("checkpoint", "evaluation")
    ]
    assert steps.events[0].detail == "saving checkpoint to out"


def test_validation_lines_that_repeat_a_step_are_not_steps():
    lines = ["step:0/120 val_loss:9.0 train_time:0ms"]
    for step in run():
        lines.append(f"step:{step.n}/120 train_time:{step.total * 1000:.0f}ms")
        if step.n % 50 == 0:
            lines.append(f"step:{step.n}/120 val_loss:3.0 train_time:{step.total * 1000 + 9:.0f}ms")
    steps = timeline(lines)
    assert steps.numbers.tolist() == list(range(2, 121))
    assert [steps.numbers[event.row] for event in steps.events] == [51, 101]


def test_a_step_line_may_carry_its_own_evaluation():
    lines = log("step {n} loss 2.0 time {s}s")
    lines[39] += " val_loss 3.0"
    steps = timeline(lines)
    assert len(steps) == 120
    assert [event.row for event in steps.events] == [39]


@pytest.mark.parametrize("prefix", ["[rank{}]: ", "{}: ", "[1,{}]<stdout>:", "[default{}]:"])
def test_ranks_get_timelines_only_where_they_differ(prefix):
    lines = [prefix.format(r) + line for line in log("step {n} time {s}s") for r in range(3)]
    assert timeline(lines).duration_s.tolist() == step_times()
    lines[1] = prefix.format(1) + "step 1 time 9.0s"
    timelines = read(lines).timelines
    assert [(each.rank, len(each)) for each in timelines] == [(0, 120), (1, 120), (2, 120)]


def test_unlabelled_repeats_count_once():
    lines = log("step {n} time {s}s")
    lagging = [line for pair in zip(lines[2:], lines, strict=False) for line in (pair[0], *pair)]
    assert timeline(lines[:2] + lagging).duration_s.tolist() == step_times()
    assert len(timeline([line for line in lines + lines for _ in range(2)])) == 240


def test_the_pause_between_epochs_is_kept():
    lines = [
        f"{step.at:%F %T.%f} Epoch: [{step.n // 40}][{step.n % 40}/40] loss 1.0" for step in run()
    ]
    steps = timeline(lines)
    assert len(steps) == 119
    assert slow_steps(steps) == [40, 80, 120]


def test_the_epoch_may_stand_on_a_line_of_its_own():
    lines = []
    for step in run()[:-1]:
        lines += [f"Epoch {step.n // 40 + 1}/3"] * (step.n == 1 or step.n % 40 == 0)
        lines.append(f"{step.at:%F %T.%f} batch {step.n % 40}/40 loss 1.0")
    assert slow_steps(timeline(lines)) == [40, 80]


def test_the_pause_between_runs_is_not():
    template = "{at:%F %T.%f} step {n} loss 1.0"
    first, later = log(template), log(template, run(start=NEW_YEARS_EVE + timedelta(hours=9)))
    appended = timeline(first + later)
    assert slow_steps(appended) == [40, 80, 120] * 2
    assert (np.diff(appended.start_s) > 0).all()
    resumed = timeline([*first[:50], "Resuming from out/ckpt.pt", *later[50:]])
    assert slow_steps(resumed) == [40, 80, 120]


def test_a_real_tqdm_bar_with_an_unnamed_evaluation_bar_inside():
    tqdm = pytest.importorskip("tqdm").tqdm
    out = io.StringIO()
    for step in run(step_times(300, 0.25, 12.0, 100)):
        if step.n % 100 == 0:
            for n in range(1, 500):
                out.write("\r" + tqdm.format_meter(n, 500, n / 50, ncols=70))
            out.write("\n{'eval_loss': 1.0, 'eval_runtime': 10.0, 'epoch': 1.0}\n")
        out.write("\r" + tqdm.format_meter(step.n, 300, step.total, ncols=70, rate=1 / step.mean))
    steps = timeline(out.getvalue())
    assert slow_steps(steps) == [100, 200, 300]
    assert np.median(steps.duration_s) == pytest.approx(0.25, rel=0.05)
    assert [steps.numbers[event.row] for event in steps.events] == [100, 200, 300]


def test_a_bar_changes_between_rates_and_times():
    lines = []
    for step in run():
        speed = f"{step.s:5.2f}s/it" if step.s > 1 else f"{1 / step.s:5.2f}it/s"
        bar = f"Epoch 0:  45%|████▌     | {step.n}/120 [{step.clock}<00:09, {speed}, v_num=0"
        lines += [f"{bar}, val_loss=0.3]", f"{bar}, val_loss=0.2]"]
    steps = timeline("\r".join(lines))
    assert steps.duration_s == pytest.approx(step_times(), rel=0.01)
    assert steps.events == []


def test_keras_gives_its_time_a_step_and_not_its_eta():
    bar = (
        "\x1b[1m{n:3d}/120\x1b[0m \x1b[32m━━━━\x1b[0m \x1b[1m12s\x1b[0m {ms:.0f}ms/step - loss: 0.3"
    )
    steps = timeline("Epoch 1/1\n" + "\b\b\b\r".join(log(bar)) + "\n")
    assert steps.duration_s == pytest.approx(step_times(), abs=1e-3)


def test_a_data_time_becomes_a_phase():
    raw = [f"step {step.n} time {step.s} data {step.s - 0.2:.4f}" for step in run()]
    phases = timeline(raw).phases
    assert phases["other"] == pytest.approx([0.2] * 120)
    assert phases["data"] + phases["other"] == pytest.approx(step_times())
    means = np.convolve(step_times(), np.ones(20) / 20, "valid")
    smoothed = read([f"step {n} time {s:.5f} data {s - 0.2:.5f}" for n, s in enumerate(means)])
    assert smoothed.timelines[0].phases["other"] == pytest.approx([0.2] * len(means), abs=1e-4)
    assert any("average" in note for note in smoothed.notes)


@pytest.mark.parametrize("kept", range(1, 30))
def test_a_cut_off_last_line_is_never_misread(kept):
    lines = log("step {n} loss 2.0 time {ms:.1f}ms")
    steps = timeline("\n".join([*lines[:-1], lines[-1][:kept]]))
    assert steps.duration_s == pytest.approx(step_times()[: len(steps)], abs=1e-4)
    assert len(steps) >= 119


def test_decimal_commas_and_thousands():
    lines = [f"step {step.n + 950:,} time {step.ms:,.1f} ms" for step in run()]
    swapped = [line.translate(str.maketrans(",.", ".,")) for line in lines]
    for steps in (timeline(lines), timeline(swapped)):
        assert steps.numbers.tolist() == list(range(951, 1071))
        assert steps.duration_s == pytest.approx(step_times())


def test_lines_with_a_time_and_no_counter():
    steps = timeline(log("loss 0.3, step time: {ms:.1f} ms"))
    assert steps.numbers.tolist() == list(range(120))


def test_a_pattern_settles_what_is_not_recognised():
    lines = log("<{n}> zeit={ms:.1f}")
    assert "--pattern" in refusal(lines)
    for pattern in (r"<(\d+)> zeit=([\d.]+)", r"<(?P<step>\d+)> zeit=(?P<zeit>[\d.]+)"):
        steps = timeline(lines, pattern=pattern, unit="ms")
        assert steps.numbers[-1] == 120
        assert steps.duration_s == pytest.approx(step_times())
    assert len(timeline(lines, pattern=r"zeit=(\S+)")) == 120
    assert len(timeline(log("{at:%F %T.%f} <{n}>"), pattern=r"<(?P<step>\d+)>")) == 119
    assert "not a regular expression" in refusal(lines, pattern="(")
    assert "matches" in refusal(lines, pattern="absent (.)")


def test_a_pattern_without_groups_picks_lines():
    lines = log("actor step {n} time {s}s") + log("critic step {n} time 9.0s")
    assert timeline(lines, pattern="actor").duration_s.tolist() == step_times()


@pytest.mark.parametrize(
    "template",
    [
        "step {n} loss {s}",
        "step {n} loss 2.0 | {s}s remaining",
        "Iteration {n}: cost {s}",
        "step {n} loss 2.0 eta: 0:{clock} data_time: {s}",
        "step {n} loss 2.0 tokens/s: {ms}",
        "{n}/120 [=====>....] - ETA: {n}s - loss: 0.3",
        "{at:%F %T} GET /index.html 200",
        "Dear reader, on page {n} nothing happens.",
    ],
)
def test_a_log_without_step_times_is_refused(template):
    assert "--pattern" in refusal(log(template))


def test_a_bar_that_runs_past_an_hour_keeps_all_its_steps():
    tqdm = pytest.importorskip("tqdm").tqdm
    for total in (120, None):
        bars = [
            tqdm.format_meter(step.n, total, step.total, rate=1 / step.mean)
            for step in run(step_times(120, 50.0, 400.0))
        ]
        steps = timeline(bars)
        assert steps.numbers[[0, -1]].tolist() in ([1, 120], [2, 120])
        assert slow_steps(steps) == [40, 80, 120]


def test_a_bars_average_is_not_added_to_the_stalls_that_it_holds():
    steps = run(step_times(400, 0.25, 4.0, 20))
    lines = log("Steps: 10%|#   | {n}/400 [{clock}<09:00,  0.44s/it, loss=1.0]", steps)
    assert timeline(lines).duration_s.sum() == pytest.approx(steps[-1].total, rel=0.03)


def test_a_coarse_clock_beats_an_average_since_the_start():
    steps = run(step_times(1200, 0.25, 4.0, 100))[19::20]
    lines = [f"step {s.n} speed(iter/s): {1 / s.mean:.4f} elapsed: {s.total:.0f}s" for s in steps]
    assert slow_steps(timeline(lines)) == list(range(100, 1201, 100))


def test_a_clock_in_minutes_ticks_in_minutes():
    lines = [f"step {s.n} | dt: {s.ms:.1f}ms | total time: {s.total / 60:.2f}m" for s in run()]
    assert timeline(lines).duration_s == pytest.approx(step_times())
    hours = [f"{s.n},{s.total / 3600:.3f}" for s in run(step_times(400, 5.0, 100.0, 100))]
    assert slow_steps(timeline(["step,elapsed_hours", *hours])) == [100, 200, 300, 400]


def test_a_printed_timedelta_is_a_duration():
    for sign in (1, -1):  # whether more of the changes happen to be rises or falls
        times = step_times()[::sign]
        lines = [f"step {n} time: {timedelta(seconds=s)}" for n, s in enumerate(times)]
        assert timeline(lines).duration_s == pytest.approx(times)


@pytest.mark.parametrize(
    "template",
    [
        "step {n} loss 2.0\nstep time: {s}s",
        "took {s}s\nstep {n} loss 2.0",
        "step: {n}\nloss: 2.0\ncurrent step time: {s}\noverall step time: {mean}",
        "{n} | loss 2.0 | {ms:.1f}ms",
        "{n}: loss 2.0, {s} seconds",
        "worker 7: [{n}] steps_per_second={rate}, train_loss=2.0",
    ],
)
def test_a_counter_may_have_no_name_or_a_line_of_its_own(template):
    steps = timeline(log(template, run()[4::5]))
    assert steps.numbers.tolist() == list(range(5, 121, 5))
    assert steps.duration_s == pytest.approx(step_times()[4::5], abs=1e-4)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("20 steps took 5.0s", 0.25),
        ("time for the last 20 steps: 5.0s", 0.25),
        ("loss 2.0 (5.0 s / 20 iters)", 0.25),
        ("average time of the last 20 steps: 5.0s", 5.0),
    ],
)
def test_a_time_that_says_how_many_steps_it_sums(text, expected):
    steps = timeline(log("step {n}: " + text, run()[19::20]))
    assert steps.duration_s.tolist() == [expected] * 6
    assert expected == 5.0 or set(steps.spans) == {20}


def test_a_count_with_a_times_name_is_no_time():
    assert "--column" in refusal(log("[batch={n}/120]:\n Train time/batch: {n}"))


def test_a_bar_that_kept_only_the_end_of_each_epoch():
    template = "Epoch {n}/120\n50/50 - 13s - loss: 0.3 - 13s/epoch - {ms:.0f}ms/step"
    steps = timeline(log(template))
    assert slow_steps(steps) == [2000, 4000, 6000]
    assert set(steps.spans) == {50}


def test_a_count_that_may_be_of_samples_gets_a_note():
    lines = [f"{s.at:%F %T.%f} Train Epoch: 1 [{s.n * 640}/99000] Loss: 0.3" for s in run()]
    assert any("samples" in note for note in read(lines).notes)


def test_a_collector_may_wrap_each_line_in_a_record():
    record = '{{"log": "step {n} loss 2.0\\n", "time": "{at:%FT%T.%f}Z"}}'
    assert slow_steps(timeline(log(record, run()[9::10]))) == [40, 80, 120]


def test_a_bar_that_is_redrawn_after_an_evaluation_keeps_the_stall():
    lines = []
    for step in run(step_times(300, 0.25, 12.0, 100)):
        bar = "10%|#   | {}/300 [{}<09:00,  4.00it/s]"
        if step.n % 100 == 0:
            lines += ["{'eval_loss': 1.0}", bar.format(step.n - 1, step.clock)]
        lines.append(bar.format(step.n, step.clock))
    steps = timeline(lines)
    assert slow_steps(steps) == [100, 200, 300]
    assert [steps.numbers[event.row] for event in steps.events] == [100, 200, 300]
