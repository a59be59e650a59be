"""`log_to_dvclive.py TRAINER`: prints the steps of each series, without and with our callback."""

import csv
import json
import sys
import time
from pathlib import Path

import dvclive


def lightning(live, logs):
    from dvclive.lightning import DVCLiveLogger
    from fit_lightning import Model, loader, make_trainer
    from lightning.pytorch import Callback

    from stepprof.lightning import StepprofCallback

    class LogsDirectly(Callback):
        def on_train_batch_start(self, *_):
            live.log_metric("direct", 1)
            time.sleep(0.06)

    callbacks = [LogsDirectly(), *[StepprofCallback(log=True, quiet=True)] * logs]
    logger = DVCLiveLogger(experiment=live)
    trainer = make_trainer(max_steps=80, callbacks=callbacks, logger=logger, log_every_n_steps=10)
    trainer.fit(Model(), loader(200))


def huggingface(live, logs):
    from train_huggingface import TrainerCallback, make_trainer
    from transformers.integrations import DVCLiveCallback

    from stepprof.huggingface import StepprofCallback

    class Slow(TrainerCallback):
        def on_step_end(self, *_, **__):
            time.sleep(0.06)

    ours = [StepprofCallback(log=True, quiet=True)] * logs
    callbacks = [DVCLiveCallback(live=live), Slow(), *ours]
    make_trainer(callbacks, max_steps=80, logging_steps=10, save_strategy="no").train()


def steps_of_each_series(logs):
    folder = Path(f"live-{logs}")
    live = dvclive.Live(folder.name, save_dvc_exp=False, dvcyaml=None)
    globals()[sys.argv[1]](live, logs)
    series = {}
    for path in folder.rglob("*.tsv"):
        rows = csv.DictReader(path.read_text().splitlines(), delimiter="\t")
        series[str(path.relative_to(folder))] = [int(row["step"]) for row in rows]
    return series


if __name__ == "__main__":
    print(json.dumps([steps_of_each_series(logs) for logs in (False, True)]))
