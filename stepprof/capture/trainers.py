"""Steps of Lightning and of the Hugging Face Trainer, as those trainers announce them.

The wrappers stand on the functions that call callbacks, so a trainer's own list is left as it is.
"""

from collections.abc import Callable
from time import perf_counter
from types import ModuleType
from typing import Any

from stepprof.capture.fetches import Fetches
from stepprof.capture.finders.marks import MarkFinder
from stepprof.capture.finders.updates import UpdateFinder
from stepprof.capture.importlib_bootstrap_style import RAISED, Arguments, Keywords, Observer
from stepprof.capture.imports import ImportWatcher
from stepprof.capture.patches import Patches
from stepprof.capture.recorder import Recorder
from stepprof.capture.sites import Site
from stepprof.capture.step_log import BACKWARD, OPTIMIZER

LIGHTNING_PACKAGES = ("lightning.pytorch", "pytorch_lightning")
LIGHTNING_STEPS = "Lightning's global_step as training_step sees it, from 0"
HUGGING_FACE_STEPS = "the Trainer's global_step after each update, from 1"


class TrainerFinder(MarkFinder):
    """A step runs from the fetch of its first batch to the next step's."""

    training = True
    has_updated = False

    def updated(self, site: Site, optimizer: int, now: float) -> None:
        self.has_updated = True


class TrainerSteps:
    def __init__(self, recorder: Recorder, description: str) -> None:
        self._recorder = recorder
        self.finder = TrainerFinder(recorder.log, description)
        self.number: int | None = None  # what the trainer called the running step

    @property
    def in_charge(self) -> bool:
        return self._recorder.finder is self.finder

    def take_over(self) -> None:
        """Steps that the user marks come first."""
        recorder = self._recorder
        found = recorder.finder
        if not isinstance(found, UpdateFinder | TrainerFinder):
            return
        recorder.pause()
        if not found.training:
            recorder.log.drop_before(perf_counter())
        self.number = None
        recorder.meters.use(recorder.adapters["torch"])
        recorder.take_over(self.finder)

    def begin_batch(self, number: int) -> None:
        """Start step `number`, unless the running step is still accumulating gradients."""
        recorder, finder, log = self._recorder, self.finder, self._recorder.log
        if not self.in_charge or (log.start is not None and not finder.complete):
            return
        finder.complete = finder.has_updated = False
        # An optimizer that the trainer does not know of leaves its count where it was.
        renumbered = number != self.number and (number != log.number + 1 or log.start is None)
        if renumbered:
            log.offset = number - log.index - 1
        self.number = number
        recorder.cut(perf_counter(), exactly=True)
        if renumbered:
            recorder.journal.writer.note("number", log.start, number)

    def end_training(self) -> None:
        if self.in_charge:
            self._recorder.edges.leave_loop(perf_counter())
            self._recorder.pause()


class _Hooks:
    description = ""

    def __init__(self, recorder: Recorder, patches: Patches) -> None:
        self._recorder, self._patches = recorder, patches
        self._steps = TrainerSteps(recorder, self.description)
        self._observer = Observer(recorder.fail)

    def _before(self, name: str, listen: Callable[..., None]) -> Callable[[ModuleType], None]:
        """Have `listen` called first, with the same arguments."""

        def announce(args: Arguments, kwargs: Keywords) -> None:
            if not self._recorder.off:
                listen(*args, **kwargs)

        return self._around(name, self._observer.around(announce))

    def _around(self, name: str, make_wrapper: Any) -> Callable[[ModuleType], None]:
        """A release that lacks `name` is left alone."""
        class_name, _, attribute = name.rpartition(".")

        def install(module: ModuleType) -> None:
            owner = getattr(module, class_name, None) if class_name else module
            self._patches.wrap(owner, attribute, make_wrapper)

        return install


class LightningHooks(_Hooks):
    description = LIGHTNING_STEPS
    _untimed_fetcher = 0

    def watch(self, watcher: ImportWatcher, package: str) -> None:
        for module, install in {
            "trainer.call": self._before("_call_callback_hooks", self._on_hook),
            "loops.training_epoch_loop": self._before("_TrainingEpochLoop.advance", self._on_batch),
            "loops.fetchers": self._around("_PrefetchDataFetcher.__next__", self._wrap_fetch),
            "loops.optimization.automatic": self._around("Closure.closure", self._wrap_closure),
        }.items():
            watcher.watch(f"{package}.{module}", install)

    def _on_hook(self, trainer: Any, hook_name: str, *_: Any, **__: Any) -> None:
        steps = self._steps
        if hook_name == "on_fit_start":
            steps.take_over()
        elif hook_name in ("on_train_epoch_start", "on_train_batch_start"):
            steps.begin_batch(trainer.global_step)
        elif hook_name == "on_train_batch_end":
            accumulated = self._recorder.log.sums[BACKWARD] and not steps.finder.has_updated
            steps.finder.complete = trainer.global_step != steps.number or not (
                accumulated or trainer.lightning_module.automatic_optimization
            )
        elif hook_name in ("on_train_end", "on_exception"):
            steps.end_training()

    def _on_batch(self, loop: Any, data_fetcher: Any = None, *_: Any, **__: Any) -> None:
        self._steps.begin_batch(loop.trainer.global_step)
        sources = getattr(getattr(data_fetcher, "_combined_loader", None), "flattened", ())
        timed = all(hasattr(source, "_index_sampler") for source in sources)  # as a DataLoader is
        self._untimed_fetcher = 0 if timed else id(data_fetcher)

    def _wrap_fetch(self, original: Any) -> Any:
        """Lightning takes any iterable for a loader."""
        meters, fetches = self._recorder.meters, Fetches(self._recorder)

        def enter(args: Arguments, _: Keywords) -> int | None:
            loader = id(args[0])
            entered = loader == self._untimed_fetcher and fetches.enter(meters.adapter, loader)
            return loader if entered else None

        def leave(loader: int, result: object) -> None:
            fetches.leave(loader, False, result is not RAISED)

        return self._observer.around(enter, leave)(original)

    def _wrap_closure(self, original: Any) -> Any:
        """`training_step` and backward run inside the optimizer's step, and are no part of it."""
        recorder = self._recorder

        def enter(*_: object) -> bool | None:
            if recorder.phases.current != OPTIMIZER or not recorder.on_thread():
                return None
            recorder.interrupt_update(True)
            return True

        return self._observer.around(enter, lambda *_: recorder.interrupt_update(False))(original)


class HuggingFaceHooks(_Hooks):
    description = HUGGING_FACE_STEPS

    def watch(self, watcher: ImportWatcher) -> None:
        for module, install in {
            "trainer_callback": self._before("CallbackHandler.call_event", self._on_event),
            "trainer": self._before("Trainer.get_batch_samples", self._on_batches),
        }.items():
            watcher.watch(f"transformers.{module}", install)

    def _on_event(self, _: Any, event: str, args: Any, state: Any, *__: Any, **more: Any) -> None:
        steps = self._steps
        # A recording that the callback starts has missed on_train_begin.
        if event == "on_train_begin" or (event == "on_epoch_begin" and not steps.in_charge):
            steps.take_over()
        if event in ("on_epoch_begin", "on_step_begin"):
            steps.begin_batch(state.global_step + 1)
        elif event == "on_step_end":
            steps.finder.complete = True
        elif event == "on_train_end" or "train_runtime" in more.get("logs", ()):
            steps.end_training()  # the summary is logged before the best model is loaded

    def _on_batches(self, trainer: Any, *_: Any, **__: Any) -> None:
        self._steps.begin_batch(trainer.state.global_step + 1)


def watch_trainers(recorder: Recorder, patches: Patches, watcher: ImportWatcher) -> None:
    for package in LIGHTNING_PACKAGES:
        LightningHooks(recorder, patches).watch(watcher, package)
    HuggingFaceHooks(recorder, patches).watch(watcher)
