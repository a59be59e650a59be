"""A case: one op and its arguments, described without a framework. Workers import this too."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from stepprof.bench.loading import describe_error, load_file
from stepprof.errors import StepprofError

BUILT_IN = Path(__file__).with_name("built_in.py")


class _Device:
    def __repr__(self) -> str:
        return "DEVICE"


DEVICE = _Device()  # as an argument, it becomes the name of the device being measured


@dataclass(frozen=True)
class TensorSpec:
    shape: tuple[int, ...]
    between: tuple[float, float] | None
    dtype: np.dtype[Any]


@dataclass(frozen=True)
class ModuleSpec:
    target: str | Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


@dataclass(frozen=True)
class Case:
    target: str | Callable[..., Any] | ModuleSpec
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    backward: bool
    random: bool

    @property
    def op(self) -> str:
        target = self.target.target if isinstance(self.target, ModuleSpec) else self.target
        return target if isinstance(target, str) else getattr(target, "__name__", repr(target))

    @property
    def arguments(self) -> str:
        text = _describe_arguments(self.args, self.kwargs)
        if isinstance(self.target, ModuleSpec):
            return f"({_describe_arguments(self.target.args, self.target.kwargs)})({text})"
        return f"({text})"

    @property
    def title(self) -> str:
        return format_title(self.op, self.arguments, self.backward)


def tensor(
    *shape: int, between: tuple[float, float] | None = None, dtype: str = "float32"
) -> TensorSpec:
    """A random input, the same on every framework: standard normal, or uniform in `between`."""
    if not all(isinstance(length, int) and length >= 0 for length in shape):
        raise ValueError(f"tensor() takes lengths, as in tensor(16, 128), not {shape}")
    return TensorSpec(shape, between, np.dtype(dtype))


def module(target: str | Callable[..., Any], /, *args: Any, **kwargs: Any) -> ModuleSpec:
    """A module to build once: a name such as "nn.GELU", or `function(fw, *args)` that makes it."""
    return ModuleSpec(target, args, kwargs)


def case(
    target: str | Callable[..., Any] | ModuleSpec,
    /,
    *args: Any,
    backward: bool = False,
    random: bool = False,
    **kwargs: Any,
) -> Case:
    """Time `target(*args, **kwargs)`.

    `target` is a name under the framework ("abs", "nn.functional.relu", "Tensor.view"), a
    `module(...)`, or a function that takes the framework first. `backward` adds the backward
    pass. `random` says that only the outputs' shapes can agree.
    """
    return Case(target, args, kwargs, backward, random)


def load_cases(path: Path) -> list[Case]:
    if not path.is_file():
        raise StepprofError(f"{path} is not a file: name a Python file that defines CASES")
    try:
        cases = getattr(load_file(path), "CASES", None)
    except (Exception, SystemExit) as error:
        raise StepprofError(f"{path} could not be run: {describe_error(error)}") from error
    if not (cases and isinstance(cases, list | tuple) and all(isinstance(c, Case) for c in cases)):
        raise StepprofError(f"{path} must set CASES to a list of stepprof.bench.case(...)")
    return list(cases)


def format_title(op: str, arguments: str, backward: bool) -> str:
    return op + arguments + (" with backward" if backward else "")


def _describe_arguments(args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
    named = (f"{name}={_describe(value)}" for name, value in kwargs.items())
    return ", ".join([*map(_describe, args), *named])


def _describe(value: Any) -> str:
    if isinstance(value, TensorSpec | np.ndarray):
        shape = "×".join(map(str, value.shape))
        return f"[{shape}]" if value.dtype == np.float32 else f"{value.dtype}[{shape}]"
    if isinstance(value, list | tuple):
        return f"({', '.join(map(_describe, value))})"
    return repr(value)
