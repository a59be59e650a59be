"""What a change's condition and wording may depend on."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from stepprof.analysis.changes.loader_model import LoaderModel, loader_behind
from stepprof.analysis.run import Run
from stepprof.recording.frames import Stack
from stepprof.recording.model import CallSite, Ints

HUGGING_FACE, LIGHTNING = "huggingface", "lightning"
_TRAINER_STEPS = {"the Trainer's": HUGGING_FACE, "Lightning's": LIGHTNING}


@dataclass(frozen=True, eq=False)
class Facts:
    """`Facts(run)` stands for the whole run. The other fields narrow it to one finding."""

    run: Run
    cause: str | None = None
    stack: Stack = ()  # Where the finding's time goes.
    slow_rows: Ints | None = None  # It is None for what every step pays.
    call: CallSite | None = None  # The sync or the copy that the finding is about.

    @property
    def is_steady(self) -> bool:
        return self.slow_rows is None

    @cached_property
    def rows(self) -> Ints:
        """The steps in question."""
        if self.slow_rows is None:
            return np.flatnonzero(self.run.settled_or_normal)
        return self.slow_rows

    @cached_property
    def loader(self) -> LoaderModel | None:
        """The loader that those steps waited for most. An evaluation has its own."""
        loader = loader_behind(self.run, self.rows, for_evaluation=self.cause == "evaluation")
        return None if loader is None else LoaderModel(self.run, loader, self.rows)

    def setting(self, name: str, unknown: Any = None) -> Any:
        """What capture noted with `journal.facts(name=...)`. A file or an old recording has few."""
        return self.run.timeline.settings.get(name, unknown)

    @property
    def trainer(self) -> str | None:
        """The library that runs the loop, and whose settings a fix should name."""
        source = self.run.timeline.step_source
        by_steps = next((name for words, name in _TRAINER_STEPS.items() if words in source), None)
        trainer: str | None = self.setting("trainer", by_steps)
        return trainer

    def worded(
        self, plain: str, huggingface: str | None = None, lightning: str | None = None
    ) -> str:
        """The wording for this run's trainer, if it has one of its own."""
        return {HUGGING_FACE: huggingface, LIGHTNING: lightning}.get(self.trainer or "") or plain
