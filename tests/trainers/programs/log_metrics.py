"""`log_metrics.py TRAINER`: trains with stalls, and with a callback that logs to TensorBoard."""

import json
import sys
import time


def lightning():
    from fit_lightning import Model, SlowLogger, loader, make_trainer
    from lightning.pytorch.loggers import TensorBoardLogger

    from stepprof.lightning import StepprofCallback

    class Broken(SlowLogger):
        def log_metrics(self, metrics, step=None):
            if "stepprof/step_s" in metrics:
                raise ConnectionError("no server")

    told = []
    callback = StepprofCallback(log=True, quiet=True, on_stall=told.append)
    loggers = [Broken(), TensorBoardLogger("board")]
    trainer = make_trainer(max_steps=45, callbacks=[callback], logger=loggers, log_every_n_steps=10)
    trainer.fit(Model(stalls=True), loader(100))
    return {"path": callback.path, "told": {each.step: each.cause for each in told}}


def huggingface():
    from train_huggingface import STALL_S, TrainerCallback, make_trainer
    from transformers.integrations import TensorBoardCallback

    from stepprof.huggingface import StepprofCallback

    class Stalling(TrainerCallback):
        def on_step_end(self, args, state, control, **kwargs):
            time.sleep(STALL_S * (state.global_step % 11 == 5))

        def on_log(self, args, state, control, logs=None, **kwargs):
            assert not any(name.startswith("stepprof") for name in logs)

    callback = StepprofCallback(log=True, quiet=True)
    callbacks = [TensorBoardCallback(), Stalling(), callback]
    make_trainer(callbacks, max_steps=45, logging_steps=10, save_strategy="no").train()
    return {"path": callback.path}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]]()))
