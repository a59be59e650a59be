"""Trains a tiny model under a real producer, whose own output is the log.

    python train.py PRODUCER > PRODUCER.txt 2>&1

There are 3 epochs of 40 steps. A step takes about 0.12 s, and fetching step 60 stalls for 3 s.
The trainers evaluate after each epoch, for about 2 s.
"""

import os
import sys
import tempfile
import time

import torch

EPOCHS, STEPS, STALLED = 3, 40, 60
STEP_S, STALL_S, EVALUATION_BATCHES, EVALUATION_BATCH_S = 0.11, 3.0, 8, 0.25


class Training(torch.utils.data.Dataset):
    fetched = 0

    def __len__(self):
        return STEPS

    def __getitem__(self, index):
        self.fetched += 1
        time.sleep(STALL_S * (self.fetched == STALLED))
        return torch.ones(4)


class Validation(torch.utils.data.Dataset):
    def __len__(self):
        return EVALUATION_BATCHES

    def __getitem__(self, index):
        time.sleep(EVALUATION_BATCH_S)
        return torch.ones(4)


def loss_of(layer, batch):
    time.sleep(STEP_S * layer.training)
    return layer(batch).square().mean()


def loader(dataset):
    return torch.utils.data.DataLoader(dataset)


def with_tqdm():
    from tqdm import tqdm

    layer, batches = torch.nn.Linear(4, 1), loader(Training())
    for _ in tqdm(range(4), desc="Loading shards"):
        time.sleep(0.2)
    for epoch in range(EPOCHS):
        for batch in tqdm(batches, desc=f"Epoch {epoch}"):
            loss_of(layer, batch).backward()


def with_trainer():
    from transformers import Trainer, TrainingArguments

    class Model(torch.nn.Linear):
        def forward(self, x, labels):
            time.sleep(STEP_S * self.training)
            return {"loss": super().forward(x).square().mean()}

    arguments = TrainingArguments(
        ".",
        num_train_epochs=EPOCHS,
        per_device_train_batch_size=1,
        per_device_eval_batch_size=1,
        eval_strategy="epoch",
        save_strategy="no",
        logging_steps=10,
        report_to=[],
        use_cpu=True,
    )

    def collate(items):
        return {"x": torch.stack(items), "labels": torch.zeros(1)}

    Trainer(Model(4, 1), arguments, collate, Training(), Validation()).train()


def with_lightning():
    import lightning
    from lightning.pytorch.callbacks import TQDMProgressBar

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(4, 1)

        def training_step(self, batch):
            return loss_of(self.layer, batch)

        def validation_step(self, batch):
            self.log("val_loss", loss_of(self.layer, batch), prog_bar=True)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01)

    trainer = lightning.Trainer(
        max_epochs=EPOCHS, logger=False, enable_checkpointing=False, callbacks=[TQDMProgressBar()]
    )
    trainer.fit(Model(), loader(Training()), loader(Validation()))


def with_keras():
    os.environ["KERAS_BACKEND"] = "torch"
    import keras

    class Pace(keras.callbacks.Callback):
        steps = 0

        def on_train_batch_begin(self, batch, logs=None):
            self.steps += 1
            time.sleep(STEP_S + STALL_S * (self.steps == STALLED))

        def on_test_batch_begin(self, batch, logs=None):
            time.sleep(EVALUATION_BATCH_S)

    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    x, y = torch.ones(STEPS, 4), torch.ones(STEPS, 1)
    held_out = x[:EVALUATION_BATCHES], y[:EVALUATION_BATCHES]
    model.fit(x, y, batch_size=1, epochs=EPOCHS, validation_data=held_out, callbacks=[Pace()])
    model.predict(x, batch_size=1)


def with_mmengine():
    from mmengine.evaluator import BaseMetric
    from mmengine.model import BaseModel
    from mmengine.runner import Runner

    class Model(BaseModel):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(4, 1)

        def forward(self, x, mode):
            loss = loss_of(self.layer, x)
            return {"loss": loss} if mode == "loss" else [loss]

    class Score(BaseMetric):
        default_prefix = "held_out"

        def process(self, batch, samples):
            self.results.append(1)

        def compute_metrics(self, results):
            return {"score": len(results)}

    def batches(dataset):
        return torch.utils.data.DataLoader(dataset, collate_fn=lambda x: {"x": torch.stack(x)})

    Runner(
        Model(),
        ".",
        train_dataloader=batches(Training()),
        val_dataloader=batches(Validation()),
        train_cfg={"by_epoch": True, "max_epochs": EPOCHS},
        val_cfg={},
        val_evaluator=[Score()],
        optim_wrapper={"optimizer": {"type": "SGD", "lr": 0.01}},
        default_hooks={"checkpoint": None},
    ).train()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        globals()[f"with_{sys.argv[1]}"]()
