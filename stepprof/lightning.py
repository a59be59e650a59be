"""`Trainer(callbacks=[StepprofCallback()])` for Lightning."""

import importlib
import importlib.util
import sys
from typing import TYPE_CHECKING, Any

from stepprof.api.callbacks import ProfileCallback
from stepprof.capture.trainers import LIGHTNING_PACKAGES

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
    """Records each `fit` and prints its report. It takes the arguments of `stepprof.profile`."""

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        if stage == "fit":
            self._start()

    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        self._stop()

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        self._stop()
