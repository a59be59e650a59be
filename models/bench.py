"""The models as `stepprof bench models models/bench.py:NAME` takes them.

Each function returns a model and a function that runs one step of it. The benchmark may wrap the
model, for DDP, before it hands it back. `fw` goes unused: `models.backend` finds it by itself.
"""

from collections.abc import Callable
from dataclasses import replace
from types import ModuleType

from models.backend import Tensor, nn
from models.command import parse_switches
from models.disco import config as disco_config
from models.disco.sample import Sampling
from models.neus import config as neus_config
from models.neus.train import Training as NeusTraining
from models.resnet.train import Training as ResnetTraining

Benchmark = tuple[nn.Module, Callable[[nn.Module], Tensor]]


def resnet50(fw: ModuleType, batch_size: int, device: str, image_size: int = 224) -> Benchmark:
    return _expose(ResnetTraining(batch_size, image_size, device))


def neus(
    fw: ModuleType, batch_size: int, device: str, size: str = "small", slow: str = "none"
) -> Benchmark:
    """A batch is a number of rays."""
    rays = replace(neus_config.SIZES[size], rays=batch_size)
    return _expose(NeusTraining(rays, device, parse_switches(slow, neus_config.SWITCHES)))


def disco(
    fw: ModuleType, batch_size: int, device: str, size: str = "small", slow: str = "none"
) -> Benchmark:
    """A batch is a number of images."""
    images = replace(disco_config.SIZES[size], images=batch_size)
    return _expose(Sampling(images, device, parse_switches(slow, disco_config.SWITCHES)))


def _expose(job: ResnetTraining | NeusTraining | Sampling) -> Benchmark:
    def step(model: nn.Module) -> Tensor:
        job.model = model
        return job.step()

    return job.model, step
