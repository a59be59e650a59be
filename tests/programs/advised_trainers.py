"""Jobs under a trainer. The first argument names one, and a second is the advice to follow."""

import re
import sys
import tempfile
import time

import torch
from advice_text import ADVICE, arguments
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Rows(Dataset):
    def __init__(self, seconds):
        self.seconds = seconds

    def __len__(self):
        return 160

    def __getitem__(self, index):
        time.sleep(self.seconds)
        return {"inputs": torch.ones(16)}


class Model(nn.Linear):
    def forward(self, inputs):
        time.sleep(0.012)
        if inputs.is_cuda:
            from device_work import keep_busy

            keep_busy(0.015)
        return {"loss": super().forward(inputs).mean()}


def raised(name, now):
    """Advice to raise a setting is taken to mean four times."""
    return {name: now * 4 if re.search(f"raise {name}", ADVICE) else now}


def hugging_face(rows, **options):
    from transformers import Trainer, TrainingArguments

    quiet = {"save_strategy": "no", "report_to": "none", "disable_tqdm": True}
    with tempfile.TemporaryDirectory() as folder:
        settings = TrainingArguments(
            folder,
            per_device_train_batch_size=2,
            num_train_epochs=1,
            **arguments(**quiet | options),
        )
        Trainer(Model(16, 1), settings, train_dataset=rows).train()  # <train>


def trainer_without_workers():
    hugging_face(Rows(0.015), use_cpu=True)


def trainer_as_it_comes():
    from device_work import cycles_per_second

    cycles_per_second()
    hugging_face(Rows(0))


def trainer_without_blocking_uploads():
    from device_work import cycles_per_second

    cycles_per_second()
    hugging_face(Rows(0), accelerator_config={"non_blocking": True})


def lightning_logger():
    import lightning
    from lightning.pytorch.loggers import Logger

    class Remote(Logger):
        name = version = "remote"

        def log_hyperparams(self, *_):
            pass

        def log_metrics(self, *_, **__):
            time.sleep(0.1)

    class Task(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = Model(16, 1)

        def training_step(self, batch, _):
            loss = self.model(**batch)["loss"]
            self.log("loss", loss)
            return loss

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=1e-4)

    options = {"enable_progress_bar": False, "enable_checkpointing": False, "logger": Remote()}
    options |= raised("log_every_n_steps", 8)
    lightning.Trainer(accelerator="cpu", max_epochs=1, **options).fit(
        Task(), DataLoader(Rows(0), 2)
    )


globals()[sys.argv[1]]()
