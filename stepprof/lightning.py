"""`Trainer(callbacks=[StepprofCallback()])` for Lightning."""

import importlib
import importlib.util
import sys
from functools import partial
from typing import TYPE_CHECKING, Any

from stepprof.api.callbacks import ProfileCallback
from stepprof.capture.spans.trainers import LIGHTNING_PACKAGES

__all__ = ["StepprofCallback"]


def _callback_classes() -> tuple[type, ...]:
    """Lightning comes under two names, and each accepts only its own callbacks."""
    names = [name for name in LIGHTNING_PACKAGES if name in sys.modules] or [
        name for name in LIGHTNING_PACKAGES if importlib.util.find_spec(name.partition(".")[0])
    ]
    if not names:
        raise ModuleNotFoundError("stepprof.lightning needs Lightning: pip install lightning")
    return tuple(importlib.import_module(name).Callback for name in names)


if TYPE_CHECKING:
    _Callback = object
else:
    _Callback = type("_Callback", _callback_classes(), {})


class StepprofCallback(ProfileCallback, _Callback):
    """Records each `fit` and prints its report. It takes the arguments of `stepprof.profile`.

    With `log=True`, step time, phases and stalls go to the trainer's loggers.
    """

    _interval = 0  # How many of the trainer's logging intervals had passed at the last batch.

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        if stage == "fit":
            is_logging = trainer.is_global_zero and trainer.loggers and trainer.log_every_n_steps
            self._start(trainer.log_every_n_steps if is_logging else None)

    def on_train_batch_end(self, trainer: Any, *_: Any) -> None:
        """Logging takes time, so it is left to the steps in which the trainer logs anyway."""
        if self._metrics is not None:
            interval = trainer.global_step // trainer.log_every_n_steps
            if interval != self._interval:
                self._interval = interval
                self._write_metrics(trainer)

    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        self._stop()
        self._write_metrics(trainer)

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        self.teardown(trainer, pl_module, "fit")

    def _write_metrics(self, trainer: Any) -> None:
        if self._metrics is not None:
            self._metrics.write_to([partial(_log, logger) for logger in trainer.loggers])


def _log(logger: Any, values: dict[str, float], step: int) -> None:
    """DVCLive keeps the last step that it was given, and files the program's images under it."""
    is_dvclive = any(each.__name__ == "DVCLiveLogger" for each in type(logger).__mro__)
    own_step = logger.experiment.step if is_dvclive else None
    try:
        logger.log_metrics(values, step)
    finally:
        if is_dvclive:
            logger.experiment.step = own_step
