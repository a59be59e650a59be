"""Build the user's model on one framework, and time its steps."""

import gc
import inspect
from pathlib import Path
from typing import Any

from stepprof.bench.loading import load_file
from stepprof.bench.worker.backend import Backend

_FIXED_ARGUMENTS = 3  # fw, batch_size, device


class ModelTimer:
    def __init__(
        self, backend: Backend, file: str, function: str, batch_size: int, settings: dict[str, Any]
    ) -> None:
        gc.collect()
        self.backend = backend
        backend.fw.manual_seed(0)
        build = getattr(load_file(Path(file)), function)
        built = build(backend.fw, batch_size, backend.device, **settings)
        if not (isinstance(built, tuple) and len(built) == 2 and callable(built[1])):
            raise TypeError(f"{function} must return (model, step), where step(model) runs a step")
        self.model, self.step = built
        if backend.ranks > 1:
            if not any(parameter.requires_grad for parameter in self.model.parameters()):
                raise ValueError("the model trains no parameters, so DDP does not apply")
            self.model = backend.fw.nn.parallel.DistributedDataParallel(self.model)

        # Defaults are stated too, since they are as much a part of what was measured.
        own = list(inspect.signature(build).parameters.values())[_FIXED_ARGUMENTS:]
        defaults = {p.name: p.default for p in own if p.default is not p.empty}
        self.settings = {name: str(value) for name, value in {**defaults, **settings}.items()}

    def time_steps(self, steps: int) -> float:
        self.backend.meet_other_ranks()
        return self.backend.time_calls(lambda: self.step(self.model), steps)
