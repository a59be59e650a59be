"""`Trainer(callbacks=[StepprofCallback()])` for the Hugging Face Trainer."""

import copy
import functools
import importlib
import sys
from types import FrameType
from typing import TYPE_CHECKING, Any

from stepprof.api.callbacks import ProfileCallback

if TYPE_CHECKING:
    TrainerCallback = object
else:
    from transformers import TrainerCallback

__all__ = ["StepprofCallback"]


class StepprofCallback(ProfileCallback, TrainerCallback):
    """Records each `train` and prints its report. It takes the arguments of `stepprof.profile`.

    With `log=True`, step time, phases and stalls go to the integrations that `report_to` names.
    """

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        is_logging = state.is_world_process_zero and self._logs and _find_integrations()
        self._start(max(int(state.logging_steps), 1) if is_logging else None)

    def on_log(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self._metrics is None:
            return
        # The summary is the last log, and the integrations close before `on_train_end` gets here.
        if "train_runtime" in (kwargs.get("logs") or ()):
            self._stop()

        def write(integration: Any, metrics: dict[str, float], step: int) -> None:
            if _is_dvclive(integration):
                for name, value in metrics.items():
                    integration.live.log_metric(name, value)
                return
            earlier = copy.copy(state)
            earlier.global_step = step
            integration.on_log(args, earlier, control, **{**kwargs, "logs": metrics})

        self._metrics.write_to([functools.partial(write, each) for each in _find_integrations()])

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._stop()
        self._metrics = None


def _is_dvclive(integration: Any) -> bool:
    """It takes each call of `on_log` for a step, so ours would move the program's own figures."""
    integrations = importlib.import_module("transformers.integrations")
    return isinstance(integration, getattr(integrations, "DVCLiveCallback", ()))


def _find_integrations() -> list[Any]:
    """A callback is not told of the others, but the handler that is calling it has the list."""
    handler, integrations = (
        importlib.import_module(f"transformers.{name}")
        for name in ("trainer_callback", "integrations")
    )
    classes = tuple(integrations.INTEGRATION_TO_CALLBACK.values())
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        caller = frame.f_locals.get("self") if frame.f_code.co_name == "call_event" else None
        if isinstance(caller, handler.CallbackHandler):
            return [each for each in caller.callbacks if isinstance(each, classes)]
        frame = frame.f_back
    return []
