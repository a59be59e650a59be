"""`Trainer(callbacks=[StepprofCallback()])` for the Hugging Face Trainer."""

from typing import TYPE_CHECKING, Any

from stepprof.api.callbacks import ProfileCallback

if TYPE_CHECKING:
    TrainerCallback = object
else:
    from transformers import TrainerCallback

__all__ = ["StepprofCallback"]


class StepprofCallback(ProfileCallback, TrainerCallback):
    """Records each `train` and prints its report. It takes the arguments of `stepprof.profile`."""

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._start()

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._stop()
