"""Writes a run with known step times as each well-known producer would log it."""

import json
import statistics
from datetime import datetime, timedelta
from typing import NamedTuple

START = datetime(2031, 3, 4, 23, 58)


class Row(NamedTuple):
    """What a trainer knows when it logs step `n`."""

    n: int
    total: int
    at: datetime
    recent: list  # the times of the steps since the row before
    so_far: list  # and of all since the process began

    @property
    def mean(self):
        return statistics.fmean(self.recent)


def megatron(r):
    return (
        f" [{r.at:%F %T}] iteration {r.n:8d}/{r.total:8d} | consumed samples: {r.n * 16:12d} |"
        f" elapsed time per iteration (ms): {r.mean * 1000:.1f} | learning rate: 1.0E-04 |"
        " global batch size:    16 | lm loss: 2.1E+00 | number of skipped iterations:   0 |"
    )


def nemo(r):
    return (
        f"Training epoch 0, iteration {r.n}/{r.total} | lr: 3e-05 | global_batch_size: 8 |"
        f" global_step: {r.n} | reduced_train_loss: 1.2 | train_step_timing in s: {r.mean:.4}"
    )


def torchtitan(r):
    return (
        f"[titan] {r.at:%F %T},{r.at.microsecond // 1000:03} - root - INFO - \x1b[31mstep: {r.n:2}"
        f"  \x1b[32mloss:  6.1204  memory: 1.33GiB(6.04%)  tps: {round(4096 / r.mean):,}  mfu: 9%"
    )


def torchtitan_table(r):
    times = {"end_to_end(s)": r.mean, "data_loading(s)": 0.001, "data_loading(%)": 0.4}
    return json.dumps({"step": r.n, **{f"time_metrics/{k}": v for k, v in times.items()}})


def mmengine(r):
    return (
        f"{r.at:%m/%d %T} - mmengine - INFO - Iter(train) [{r.n:4d}/{r.total}]  lr: 1.0000e-02"
        f"  eta: 1:02:03  time: {statistics.fmean(r.so_far[-10:]):.4f}  data_time: 0.0010"
        "  memory: 3086  loss: 0.8"
    )


def mmengine_table(r):
    fields = {"lr": 0.01, "data_time": 0.001, "loss": 0.8, "time": r.mean, "iter": r.n, "step": r.n}
    return json.dumps(fields)


def mmcv(r):
    return (
        f"{r.at:%F %T},{r.at.microsecond // 1000:03} - mmseg - INFO - Iter [{r.n}/{r.total}]\tlr: "
        f"1.000e-02, eta: 1 day, 2:03:04, time: {r.mean:.3f}, data_time: 0.001, loss: 0.8"
    )


def mmcv_table(r):
    fields = {"mode": "train", "epoch": 1, "iter": r.n, "data_time": 0.001, "time": r.mean}
    return json.dumps(fields)


def detectron2(r):
    return (
        f"[{r.at:%m/%d %T}] d2.utils.events INFO:  eta: 2:49:44  iter: {r.n}  total_loss: 0.17"
        f"  time: {statistics.fmean(r.so_far):.4f}  last_time: {r.recent[-1]:.4f}"
        "  data_time: 0.0010  last_data_time: 0.0010   lr: 0.02  max_mem: 4000M"
    )


def timm(r):
    last, mean = r.recent[-1], statistics.fmean(r.so_far)
    return (
        f"Train: 0 [{r.n:>4d}/{r.total} ({100 * r.n / r.total:>3.0f}%)]  Loss: 6.9 (6.9)  Time: "
        f"{last:.3f}s, {64 / last:>7.2f}/s  ({mean:.3f}s, {64 / mean:>7.2f}/s)  LR: 1.000e-05  "
        "Data: 0.001 (0.001)"
    )


def fairseq(r):
    return (
        f"{r.at:%F %T} | INFO | train_inner | epoch 001: {r.n:6d} / {r.total} loss=4.6, wps=644,"
        f" ups={1 / r.mean:.2f}, bsz=128, num_updates={r.n}, lr=0.0005,"
        f" train_wall={sum(r.recent):.0f}, gb_free=9.1, wall={sum(r.so_far) + 20:.0f}"
    )


def verl(r):
    last = r.recent[-1]
    return (
        f"(TaskRunner pid=4711) step:{r.n} - actor/pg_loss:0.021 - training/global_step:{r.n} -"
        f" timing_s/gen:{last * 0.6:.3f} - timing_s/update_actor:{last * 0.3:.3f} -"
        f" timing_s/step:{last:.3f} - timing_per_token_ms/gen:0.081 - perf/time_per_step:{last:.3f}"
    )


def paddle(r):
    return (
        f"{r.at:%F %T} [INFO]\t[TRAIN] epoch: 1, iter: {r.n}/{r.total}, loss: 2.5, lr: 0.0099,"
        f" batch_cost: {r.mean:.4f}, reader_cost: 0.00100, ips: 15.2 samples/sec | ETA 00:52:26"
    )


def paddle_clas(r):
    return (
        f"[{r.at:%Y/%m/%d %T}] ppcls INFO: [Train][Epoch 1/120][Iter: {r.n}/{r.total}]lr: 0.1,"
        f" loss: 7.0, batch_cost: {statistics.fmean(r.so_far):.5f}s, reader_cost: 0.00100,"
        " ips: 40.6 samples/s, eta: 2 days, 17:27:58"
    )


def tensorflow(r):
    return f"INFO:tensorflow:loss = 0.31, step = {r.n} ({sum(r.recent):.3f} sec)"


def espnet(r):
    return (
        f"[node:0/4] {r.at:%F %T},{r.at.microsecond // 1000:03} (trainer:732) INFO: 1epoch:train:"
        f"{r.n - len(r.recent) + 1}-{r.n}batch: iter_time=1.2e-04, forward_time={r.mean / 3:.3f},"
        f" loss=41.9, backward_time={r.mean / 2:.3f}, train_time={r.mean:.3f}"
    )


def torchvision(times, waits, stride, epoch):
    """One epoch. It has a line for its first step and for its last, whatever the stride."""
    return [
        f"Epoch: [{epoch}]  [{n:3}/{len(times)}]  eta: 0:01:40  lr: 0.1  loss: 1.3 (1.9)  time: "
        f"{statistics.fmean(times[: n + 1][-20:]):.4f}  data: "
        f"{statistics.fmean(waits[: n + 1][-20:]):.4f}  max mem: 8000"
        for n in range(len(times))
        if n % stride == 0 or n == len(times) - 1
    ]


def logged(write, times, stride, first=0, total=None, start=START):
    """The lines of one process, which goes on from step `first`."""
    lines, at = [], start
    for done in range(stride, len(times) + 1, stride):
        recent = times[done - stride : done]
        at += timedelta(seconds=sum(recent))
        lines.append(write(Row(first + done, total or len(times), at, recent, times[:done])))
    return lines


def _meter(n, total, elapsed, rate, title="", postfix=""):
    def span(seconds):
        minutes, seconds = divmod(int(seconds), 60)
        hours, minutes = divmod(minutes, 60)
        return f"{hours}:" * bool(hours) + f"{minutes:02}:{seconds:02}"

    speed = "?it/s" if not rate else f"{rate:5.2f}it/s" if rate >= 1 else f"{1 / rate:5.2f}s/it"
    left = span((total - n) / rate) if rate else "?"
    bar = ("█" * (10 * n // total)).ljust(10)
    times = f"{span(elapsed)}<{left}, {speed}{postfix}"
    return f"{title}{100 * n // total:3}%|{bar}| {n}/{total} [{times}]"


def tqdm(times, total=None, title=lambda n: ""):
    total = total or len(times)
    lines, elapsed, drawn_n, drawn_at, steps, seconds = [_meter(0, total, 0, 0)], 0, 0, 0, 0, 0
    for n, took in enumerate(times, 1):
        elapsed += took
        if elapsed - drawn_at >= 0.1:
            steps, seconds = 0.7 * steps + n - drawn_n, 0.7 * seconds + elapsed - drawn_at
            drawn_n, drawn_at = n, elapsed
            lines.append(_meter(n, total, elapsed, steps / seconds, title(n)))
    return [*lines, _meter(len(times), total, elapsed, len(times) / elapsed, title(len(times)))]


def hugging_face(times, total=None):
    lines = tqdm(times, total)
    lines[3:3] = ["{'loss': 2.5, 'grad_norm': 0.5, 'learning_rate': 5e-05, 'epoch': 0.1}", lines[2]]
    return lines


def torchtune(times, total=None):
    return tqdm(times, total, lambda n: f"1|{n}|Loss: 1.25: ")


def lightning(times, total=None, epoch=0):
    lines, elapsed = [], 0
    for n, took in enumerate([0, *times]):
        elapsed += took
        rate, title = n and n / elapsed, f"Epoch {epoch}: "
        lines += [_meter(n, total or len(times), elapsed, rate, title, ", v_num=3")] * 2
    return lines


def keras(times, total=None, epoch=0):
    total, lines = total or len(times), [f"Epoch {epoch + 1}/9"]
    for n in range(1, len(times) + 1):
        mean = statistics.fmean(times[1:n] or times[:1])
        pace = f"{mean:.0f}s" if mean >= 1 else f"{mean * 1000:.0f}ms"
        shown = sum(times) if n == total else mean * (total - n)
        shown = (
            f"{shown:.0f}s" if n == total or shown < 60 else f"{shown // 60:.0f}:{shown % 60:02.0f}"
        )
        lines.append(f"{n:3}/{total} {'━' * 20} {shown} {pace}/step - loss: 0.3124")
    return lines


LINES = {
    "Megatron": [megatron],
    "NeMo": [nemo],
    "torchtitan": [torchtitan, torchtitan_table],
    "mmengine": [mmengine, mmengine_table],
    "mmcv": [mmcv, mmcv_table],
    "detectron2": [detectron2],
    "timm": [timm],
    "fairseq": [fairseq],
    "verl": [verl],
    "Paddle": [paddle],
    "PaddleClas": [paddle_clas],
    "ESPnet": [espnet],
    "TensorFlow": [tensorflow],
}
BARS = {
    "tqdm": tqdm,
    "Hugging Face Trainer": hugging_face,
    "torchtune": torchtune,
    "Lightning": lightning,
    "Keras": keras,
}
