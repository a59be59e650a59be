"""`fit_lightning.py MODE`: Lightning with a slow line, slow validation, saves and logging."""

import json
import pickle
import sys
import time

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import Logger
from torch.utils.data import DataLoader, TensorDataset

STALL_S = 0.2  # and more on two ranks, whose steps a busy machine makes far noisier


class SlowToSave:
    def __reduce__(self):
        time.sleep(STALL_S)
        return int, ()


class SlowLogger(Logger):
    name, version = "slow", 0

    def log_hyperparams(self, params):
        pass

    def log_metrics(self, metrics, step=None):
        time.sleep(STALL_S)  # <logging>


class Model(lightning.LightningModule):
    def __init__(self, stalls=False, late_rank=0):
        super().__init__()
        torch.manual_seed(0)
        self.net = torch.nn.Sequential(torch.nn.Linear(8, 64), torch.nn.Linear(64, 1))
        self.stalls, self.late_rank = stalls, late_rank

    def training_step(self, batch, index):
        due = self.global_step % 11 == 4 and index % 2 and self.global_rank == self.late_rank
        if self.stalls and due:
            time.sleep(STALL_S * self.trainer.world_size**2)  # <stall>
        loss = (self.net(batch[0]) - torch.rand(1)).square().mean()
        self.log("loss", loss)
        return loss

    def validation_step(self, batch, index):
        self.net(batch[0])
        time.sleep(self.stalls * STALL_S / 2)

    def on_save_checkpoint(self, checkpoint):
        checkpoint["slow"] = SlowToSave() if self.stalls else 0

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


class TwoOptimizers(Model):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False

    def training_step(self, batch, index):
        for optimizer in self.optimizers():
            optimizer.zero_grad()
            self.manual_backward(self.net(batch[0]).mean())
            optimizer.step()

    def configure_optimizers(self):
        return [torch.optim.SGD(layer.parameters(), lr=0.01) for layer in self.net]


def loader(batches):
    return DataLoader(TensorDataset(torch.ones(4 * batches, 8)), batch_size=4)


def make_trainer(**options):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    plain = {"accelerator": "cpu", "accumulate_grad_batches": 2, "enable_model_summary": False}
    return lightning.Trainer(**{**quiet, **plain, **options})


def with_everything():
    saver = ModelCheckpoint("saved", every_n_train_steps=20, save_top_k=-1)
    trainer = make_trainer(
        max_epochs=5,
        callbacks=[saver],
        enable_checkpointing=True,
        enable_progress_bar=True,
        logger=SlowLogger(),
        log_every_n_steps=17,
    )
    trainer.fit(Model(stalls=True), loader(50), loader(2))  # <fit>
    trainer.validate(Model(), loader(30))


def slow_batches():
    for index in range(40):
        time.sleep(STALL_S * (index % 10 == 6))  # <batches>
        yield (torch.ones(4, 8),)


def with_callback():
    from stepprof.lightning import StepprofCallback

    def fit(model, data, resume=None, **options):
        trainer = make_trainer(**options)
        trainer.fit(model, data, ckpt_path=resume)
        return trainer

    callback = pickle.loads(pickle.dumps(StepprofCallback(out="runs")))
    plain = fit(Model(), loader(20), max_steps=30)
    watched = fit(Model(), loader(20), max_steps=30, callbacks=[callback])
    pairs = zip(plain.model.parameters(), watched.model.parameters(), strict=True)
    results = {"same": all(torch.equal(*pair) for pair in pairs), "first": callback.path}
    results["copy"] = pickle.loads(pickle.dumps(callback)).path
    watched.save_checkpoint("30.ckpt")
    fit(Model(), loader(20), "30.ckpt", max_steps=45, callbacks=[callback])
    results["resumed"] = callback.path
    single = {"accumulate_grad_batches": 1, "max_epochs": 1, "callbacks": [callback]}
    fit(TwoOptimizers(), loader(12), **single)
    results["manual"] = callback.path
    fit(Model(), slow_batches(), **single)
    results["generator"] = callback.path
    print(json.dumps(results))


def with_two_ranks():
    from stepprof.lightning import StepprofCallback

    trainer = make_trainer(max_steps=60, devices=2, strategy="ddp", callbacks=[StepprofCallback()])
    trainer.fit(Model(stalls=True, late_rank=1), loader(100))


if __name__ == "__main__":
    globals()[sys.argv[1]]()
