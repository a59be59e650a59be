"""Costs that every step pays. The arguments name one, and `fixed` takes it away."""

import copy
import sys
import time

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

FIXED = "fixed" in sys.argv
torch.manual_seed(0)


def make_mlp(width=512, depth=2):
    return nn.Sequential(*(m for _ in range(depth) for m in (nn.Linear(width, width), nn.Tanh())))


def fit(model, batches, optimizer=None, after_step=lambda outputs: None):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), lr=1e-4)
    for batch in batches:
        outputs = model(**batch) if isinstance(batch, dict) else model(batch)  # <model>
        optimizer.zero_grad()
        outputs.mean().backward()
        optimizer.step()  # <update>
        after_step(outputs)


def repeat(*shape, steps=60, **options):
    return [torch.rand(*shape, **options)] * steps


def batches_by_hand():
    def read(batches):
        for batch in batches:
            time.sleep(0 if FIXED else 0.02)  # <batches_by_hand>
            yield batch

    fit(make_mlp(), read(repeat(128, 512)))


class Banded(nn.Linear):
    band = None

    def forward(self, inputs):
        if self.band is None or not FIXED:
            nearby = sum(abs(row - col) < 4 for row in range(400) for col in range(400))  # <band>
            self.band = 1 / nearby
        return super().forward(inputs) * self.band


def python_in_forward():
    fit(Banded(512, 512), repeat(128, 512))


def list_of_arrays():
    rows = list(np.ones((128, 512), "float32"))

    def draw():
        return torch.tensor(np.stack(rows) if FIXED else rows)  # <list_of_arrays>

    model = make_mlp()
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    for _ in range(60):
        model(draw()).mean().backward()
        optimizer.step()


def metric_of_many_lines():
    def score(outputs):
        values = outputs.detach().numpy().ravel()[: 100 if FIXED else None]
        np.argsort(values, kind="stable")  # <metric_of_many_lines>
        np.argsort(-values, kind="stable")
        np.argsort(values**2, kind="stable")
        np.argsort(values**3, kind="stable")

    fit(make_mlp(), repeat(96, 512), after_step=score)


class Pairs(nn.Module):
    def forward(self, points):
        if FIXED:
            return (points[:, None] - points).square().sum(2)
        return torch.stack([(a - b).square().sum() for a in points for b in points])  # <pairs>


def pairwise_loss():
    fit(nn.Sequential(make_mlp(), Pairs()), repeat(20, 512))


def unfused_optimizer():
    model = nn.Sequential(*(nn.LayerNorm(64) for _ in range(60)), nn.Linear(64, 64))
    fit(model, repeat(4, 64), torch.optim.AdamW(model.parameters(), fused=FIXED))


class Frames(nn.Linear):
    def forward(self, inputs):
        hidden = inputs + self.bias
        frames = hidden.unbind() if FIXED else [hidden[n] for n in range(len(hidden))]  # <frames>
        return super().forward(sum(frames))


def costly_backward():
    fit(Frames(256, 256), repeat(40, 128, 256, steps=40))


def doubles():
    kind = torch.float32 if FIXED else torch.float64
    fit(make_mlp().to(kind), repeat(256, 512, dtype=kind))


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.body = nn.Embedding(100, 256), make_mlp(256)

    def forward(self, input_ids, attention_mask=None):
        return self.body(self.embed(input_ids))


def make_sentences(count):
    filled = torch.arange(24 if FIXED else 192) < torch.randint(16, 25, (count, 1))
    return torch.randint(1, 100, filled.shape) * filled, filled.long()


def padded():
    names = "input_ids", "attention_mask"
    fit(Encoder(), [dict(zip(names, make_sentences(8), strict=True)) for _ in range(60)])


def padded_in_loader():
    on_the_left = make_sentences(480)[0].flip(1)
    fit(Encoder(), DataLoader(on_the_left, batch_size=8))


def subnormals():
    torch.set_flush_denormal(FIXED)
    model = make_mlp(768)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9)
    steps = iter(range(1000))

    def fade(_):
        if next(steps) == 100:
            model[0].weight.register_hook(torch.zeros_like)
            optimizer.state[model[0].weight]["momentum_buffer"].fill_(1e-42)

    fit(model, repeat(8, 768, steps=300), optimizer, fade)


class Samples(Dataset):
    def __init__(self, load):
        self.load = load

    def __len__(self):
        return 240

    def __getitem__(self, index):
        self.load()
        return torch.ones(1, 512)


def load_with(load, workers=1, **options):
    fit(Tiled(), DataLoader(Samples(load), batch_size=4, num_workers=workers, **options))


def decode():
    sum(range(10_000))
    return sum(range(1 if FIXED else 400_000))  # <worker_computes>


def worker_computes():
    load_with(decode)


def worker_waits():
    load_with(lambda: time.sleep(0.015), workers=12 if FIXED else 2)  # <worker_waits>


def worker_pools():
    def smooth():
        for _ in range(6):
            torch.ones(1 << 18).mul_(2)

    load_with(smooth, 2, worker_init_fn=lambda _: torch.set_num_threads(1 if FIXED else 128))


def self_log():
    import lightning

    class Logs(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.body = make_mlp(64)

        def training_step(self, batch, _):
            outputs = self.body(batch)
            for index in range(0 if FIXED else 24):
                self.log(f"output {index}", outputs[0, index])  # <self_log>
            return outputs.mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=1e-4)

    quiet = dict.fromkeys(("enable_progress_bar", "enable_checkpointing", "logger"), False)
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=1, **quiet)
    trainer.fit(Logs(), DataLoader(repeat(8, 64, steps=80), batch_size=None))


def averages():
    model = nn.ParameterList(torch.ones(8) for _ in range(400)).cuda()
    weights, means = list(model), list(copy.deepcopy(model))

    @torch.no_grad()
    def average(_):
        if FIXED:
            torch._foreach_lerp_(means, weights, 0.01)
        for mean, weight in zip(means, weights * (not FIXED), strict=False):
            mean.mul_(0.99).add_(weight, alpha=0.01)  # <averages>

    fit(make_mlp(64).cuda(), repeat(8, 64, steps=200, device="cuda"), after_step=average)


def launch_bound():
    fit(make_mlp(32, depth=60).cuda(), repeat(8, 32, steps=100, device="cuda"))


class Tiled(nn.Linear):
    """It has much work to do on a batch that is quick to hand over."""

    def __init__(self):
        super().__init__(512, 512)

    def forward(self, inputs):
        return super().forward(inputs.repeat(1, 256, 1))


class Records(Dataset):
    def __len__(self):
        return 60

    def __getitem__(self, index):
        return [SlowToUnpickle() for _ in range(10)]


class SlowToUnpickle:
    def __reduce__(self):
        return time.sleep, (0.001,)


def handing_over():
    batches = DataLoader(Records(), batch_size=None, num_workers=1)
    fit(make_mlp(), (torch.ones(128, 512) for _ in batches))


globals()[sys.argv[1]]()
