"""Turn a case into a call on one framework, and time it from end to end."""

import contextlib
import ctypes
import gc
import math
import zlib
from collections.abc import Callable, Iterator
from functools import cache, partial, reduce
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepprof.bench.cases import DEVICE, ModuleSpec, TensorSpec, load_cases
from stepprof.bench.worker.backend import Backend

MIN_BLOCKS, WANTED_BLOCKS = 3, 10
MAX_GROWTH = 10  # of a block's calls, from one try to the next
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # glibc's names
_MIB = 1 << 20


class Op:
    """A case whose inputs and weights are the same on every framework."""

    def __init__(self, backend: Backend, file: str, index: int) -> None:
        self.backend, self.fw = backend, backend.fw
        self.case = load_cases(Path(file))[index]
        self.rng = np.random.default_rng(0)
        self.inputs: list[Any] = []
        args = self.realise(self.case.args)
        kwargs = {name: self.realise(value) for name, value in self.case.kwargs.items()}
        self.call: Callable[[], Any] = partial(self.make_function(), *args, **kwargs)
        if self.case.backward:
            self.call = self.add_backward(self.call)

    def make_function(self) -> Any:
        target = self.case.target
        if not isinstance(target, ModuleSpec):
            return self.resolve(target)
        built = self.resolve(target.target)(*target.args, **target.kwargs).to(self.backend.device)
        for name, parameter in built.named_parameters():
            shape = tuple(parameter.shape)
            weights = np.random.default_rng(zlib.crc32(name.encode())).normal(size=shape)
            weights = np.asarray(weights / math.sqrt(math.prod(shape[1:])), np.float32)
            with self.fw.no_grad():
                parameter.copy_(self.upload(weights))
            self.inputs.append(parameter.requires_grad_(self.case.backward))
        return built

    def resolve(self, target: str | Callable[..., Any]) -> Any:
        if not isinstance(target, str):
            return partial(target, self.fw)
        try:
            return reduce(getattr, target.split("."), self.fw)
        except AttributeError:
            raise NotImplementedError(f"{self.fw.__name__} has no {target}") from None

    def realise(self, value: Any) -> Any:
        if isinstance(value, TensorSpec):
            value = self.draw(value)
        if isinstance(value, np.ndarray):
            differentiable = self.case.backward and value.dtype.kind == "f"
            self.inputs.append(self.upload(value).requires_grad_(differentiable))
            return self.inputs[-1]
        if type(value) in (list, tuple):
            return type(value)(map(self.realise, value))
        return self.backend.device if value is DEVICE else value

    def draw(self, spec: TensorSpec) -> NDArray[Any]:
        if spec.between is None:
            values = self.rng.standard_normal(spec.shape, np.float32)
        else:
            values = self.rng.uniform(*spec.between, spec.shape).astype(np.float64)
        return np.asarray(values if spec.dtype.kind == "f" else np.floor(values), spec.dtype)

    def upload(self, array: NDArray[Any]) -> Any:
        return self.fw.tensor(array.copy()).to(self.backend.device)

    def add_backward(self, forward: Callable[[], Any]) -> Callable[[], Any]:
        def differentiable(value: Any) -> list[Any]:
            return [tensor for tensor in self.tensors_in(value) if tensor.requires_grad]

        sources, outputs = differentiable(self.inputs), differentiable(forward())
        if not outputs:
            raise ValueError("backward=True, but no output has a gradient")
        # Not ones: those give a softmax or a normalisation a gradient of zero.
        specs = [TensorSpec(tuple(output.shape), None, np.dtype("float32")) for output in outputs]
        seeds = [self.upload(self.draw(s)).to(o.dtype) for s, o in zip(specs, outputs, strict=True)]

        def forward_and_backward() -> Any:
            result = forward()
            return result, self.fw.autograd.grad(differentiable(result), sources, seeds)

        return forward_and_backward

    def tensors_in(self, value: Any) -> Iterator[Any]:
        if isinstance(value, self.fw.Tensor):
            yield value
        elif isinstance(value, dict):
            yield from self.tensors_in(list(value.values()))
        elif hasattr(value, "__getitem__") and not isinstance(value, str | bytes | np.ndarray):
            for item in value:  # OneFlow's tuples of tensors are no Python sequences
                yield from self.tensors_in(item)


def time_op(op: Op, budget_s: float, save_to: str) -> dict[str, Any]:
    """Save the first call's outputs, then time blocks of calls for about `budget_s`."""
    moved = _save_outputs(op, save_to)
    gc.disable()  # as timeit does
    try:
        calls, blocks = time_blocks(partial(op.backend.time_calls, op.call), budget_s)
    finally:
        gc.enable()
    return {"seconds": blocks, "calls": calls * len(blocks), "bytes": moved}


def time_blocks(time_calls: Callable[[int], float], budget_s: float) -> tuple[int, list[float]]:
    """The calls in a block, and each block's seconds a call. Sizing a block is the warm-up."""
    block_s, calls = budget_s / WANTED_BLOCKS, 1
    while (seconds := calls * time_calls(calls)) < block_s:
        calls = math.ceil(calls * min(MAX_GROWTH, 1.2 * block_s / max(seconds, 1e-9)))
    blocks: list[float] = []
    while len(blocks) < MIN_BLOCKS or calls * sum(blocks) < budget_s:
        blocks.append(time_calls(calls))
    return calls, blocks


@cache
def settle_heap() -> None:
    """Keep a few hundred megabytes of touched pages for outputs to reuse.

    Otherwise glibc returns an output's pages to the system or not according to what ran before,
    and faulting them in again makes one op's time vary tenfold with its place in the file.
    """
    with contextlib.suppress(AttributeError, OSError):
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 * _MIB)  # the most that glibc allows
        mallopt(_M_TRIM_THRESHOLD, 1024 * _MIB)
        touched = [np.ones(16 * _MIB, np.uint8) for _ in range(16)]
        touched.clear()


def _save_outputs(op: Op, path: str) -> int:
    """Returns the bytes of all inputs and outputs."""
    result = op.call()
    outputs = list(op.tensors_in(result))
    arrays = [np.asarray(result)] if isinstance(result, int | float | np.ndarray) else []
    for output in outputs:
        output = output.detach().cpu()
        arrays.append((output.float() if output.dtype == op.fw.bfloat16 else output).numpy())
    np.savez(path, *arrays)
    return sum(tensor.numel() * tensor.element_size() for tensor in [*op.inputs, *outputs])
