"""Has each worker that a loader starts sample itself, under any start method."""

import itertools
import os
from collections.abc import Callable
from types import ModuleType
from typing import Any

from stepprof.capture.importlib_bootstrap_style import Arguments, Keywords
from stepprof.capture.imports import ImportWatcher
from stepprof.capture.patches import Patches
from stepprof.capture.recorder import Recorder
from stepprof.capture.worker_sampler import WORKER_LOOP, Destination, SampledLoop
from stepprof.recording.format import NUMBERS_FOR_EACH_PROCESS
from stepprof.steps.calls import FETCH


def watch_workers(
    recorder: Recorder, patches: Patches, watcher: ImportWatcher, open_file: Callable[[], str]
) -> None:
    serials = itertools.count(1)

    def before_start(args: Arguments, _: Keywords) -> None:
        fields: dict[str, Any] = args[0].__dict__
        is_worker = getattr(fields.get("_target"), "__name__", None) == WORKER_LOOP
        if is_worker and recorder.phase == FETCH and recorder.on_thread() and not recorder.off:
            path, first_number = (
                os.path.abspath(open_file()),
                next(serials) * NUMBERS_FOR_EACH_PROCESS,
            )
            destination = Destination(path, os.getpid(), recorder.loader, first_number)
            fields["_target"] = SampledLoop(fields["_target"], destination)

    def patch(module: ModuleType) -> Any:
        patches.wrap(module.BaseProcess, "start", watcher.observer.around(before_start))

    watcher.watch("multiprocessing.process", patch)
