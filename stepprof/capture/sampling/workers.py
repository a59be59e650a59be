"""Has each worker that a loader starts sample itself, under any start method."""

import itertools
import os
from collections.abc import Callable
from types import ModuleType
from typing import Any

from stepprof.capture.core.instrument import Core
from stepprof.capture.patching.observer import Arguments, Keywords
from stepprof.capture.sampling.worker_sampler import WORKER_LOOP, Destination, SampledLoop
from stepprof.recording.format import NUMBERS_FOR_EACH_PROCESS
from stepprof.steps.calls import FETCH


def watch_workers(core: Core, open_file: Callable[[], str]) -> None:
    recorder, serials = core.recorder, itertools.count(1)

    def before_start(args: Arguments, _: Keywords) -> None:
        fields: dict[str, Any] = args[0].__dict__
        is_worker = getattr(fields.get("_target"), "__name__", None) == WORKER_LOOP
        if is_worker and recorder.phase == FETCH and recorder.on_thread() and not recorder.is_off:
            path = os.path.abspath(open_file())
            first_number = next(serials) * NUMBERS_FOR_EACH_PROCESS
            destination = Destination(path, os.getpid(), recorder.loader, first_number)
            fields["_target"] = SampledLoop(fields["_target"], destination)

    def patch(module: ModuleType) -> Any:
        core.patches.wrap(module.BaseProcess, "start", core.imports.observer.around(before_start))

    core.imports.watch("multiprocessing.process", patch)
