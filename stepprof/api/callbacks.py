"""What the callbacks for Lightning and the Hugging Face Trainer share."""

import os
from typing import TYPE_CHECKING, Any

from stepprof.api.metrics import Metrics
from stepprof.api.profiling import Profile, profile
from stepprof.errors import StepprofError

if TYPE_CHECKING:
    from stepprof.render.printable import PrintableReport


class ProfileCallback:
    """Keeps a profile open while a trainer trains. The recording finds the steps by itself."""

    def __init__(
        self,
        out: str | os.PathLike[str] | None = None,
        quiet: bool = False,
        *,
        log: bool = False,
        **options: Any,
    ) -> None:
        """With `log`, step time, phases and stalls go to the trainer's own loggers.

        The other arguments are those of `stepprof.profile`.
        """
        profile(out, quiet, **options)  # a wrong argument fails here, not when training starts
        self._arguments = {"out": out, "quiet": quiet, **options}
        self._profile: Profile | None = None
        self._is_open = False
        self._logs = log  # Lightning gives every callback an attribute named `log`.
        self._metrics: Metrics | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A copy, as in a spawned rank, makes a recording of its own."""
        return {**vars(self), "_profile": None, "_is_open": False, "_metrics": None}

    @property
    def path(self) -> str | None:
        """The latest recording's folder, once there is one."""
        return self._profile.path if self._profile is not None else None

    def report(self) -> "PrintableReport":
        """The diagnosis of the latest training run."""
        if self._profile is None:
            raise StepprofError(
                "this process has not trained with the callback: train first, or read what "
                "spawned ranks recorded with stepprof.analyze(out)"
            )
        return self._profile.report()

    def _start(self, log_every: int | None) -> None:
        """`log_every` is the trainer's own interval in steps, or None if this rank does not log."""
        self._stop()
        self._profile, self._metrics = profile(**self._arguments), None
        if self._logs and log_every is not None:
            self._metrics = Metrics(self._arguments.get("on_stall"))
            self._profile._listeners = self._metrics.listeners(log_every)
        self._profile.__enter__()
        self._is_open = True

    def _stop(self) -> None:
        if self._is_open and self._profile is not None:
            self._is_open = False
            self._profile.__exit__()
