"""Runs each scenario plain and then with every step traced, and prints what it saw both times.

A scenario is called once in each step of a small training loop, and returns what it observed.
"""

import cProfile
import ctypes
import gc
import hashlib
import json
import logging
import pickle
import pstats
import sys
import tempfile
import warnings
import weakref
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import coverage
import dill
import numpy
import torch
from torch import nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import stepprof
from stepprof.api.sources import load

DEVICE, *NAMES = sys.argv[1:]
STEPS = 4
ADD, MULTIPLY = torch.add, torch.Tensor.__mul__


def ones(*shape, **options):
    return torch.ones(*shape, device=DEVICE, **options)


def bits(tensor):
    data = tensor.detach().float().cpu().numpy().tobytes() if DEVICE == "cpu" else b""
    return str(tensor.dtype), hashlib.md5(data).hexdigest()  # The simulator computes nothing.


def subclass_constructor(model):
    image = type("Image", (torch.Tensor,), {})
    return type(model(image(torch.ones(2, 4)).to(DEVICE))).__name__, type(image([1.0])).__name__


def jit_trace_and_script(model):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        graphs = torch.jit.trace(model, ones(2, 4)).graph, torch.jit.script(nn.ReLU()).graph
    return [[node.kind() for node in graph.nodes()] for graph in graphs]


def ctc_loss_under_checkpointing(model):
    def head(inputs):
        scores = model(inputs).log_softmax(-1)
        return functional.ctc_loss(scores, ones(2, 3).long(), [9, 9], [3, 3])

    loss = checkpoint(head, torch.randn(9, 2, 4, device=DEVICE), use_reentrant=False)
    return [bits(each) for each in torch.autograd.grad(loss, model.weight)]


def autocast_under_inference_mode(model):
    inputs, labels = ones(2, 4), ones(2).long()
    with torch.inference_mode(), torch.autocast(DEVICE, torch.bfloat16):
        logits = model(inputs)
        losses = [functional.cross_entropy(logits, labels, each) for each in (None, ones(4))]
        return [bits(each) for each in (*losses, torch.einsum("bi,bj->ij", logits, inputs))]


def bilinear_and_linear_algebra(model):
    matrix, inputs = torch.randn(5, 5), torch.randn(16, 8)
    with torch.autocast("cpu", torch.bfloat16):
        results = [nn.Bilinear(8, 8, 8)(inputs, inputs)]
    linalg = torch.linalg
    results += [op(matrix) for op in (linalg.svdvals, linalg.eigvalsh, linalg.cond, linalg.pinv)]
    return [each.detach().double().numpy().tobytes().hex() for each in results]


def versions_after_foreach(model):
    tensors = [ones(3), ones(2)]
    torch._foreach_add_(tensors, 1)
    return [each._version for each in tensors]


def transformer_fast_path(model):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    with torch.no_grad(), torch.profiler.profile() as profiler:
        result = layer(torch.randn(2, 5, 8))
    # The profiler also lists the runtime's calls for stepprof's own events, as docs/limits.md says.
    names = [each.name for each in profiler.events() if not each.name.startswith("cudaEvent")]
    return result.numpy().tobytes().hex(), sorted(Counter(names).items())


def swap_tensors(model):
    first, second = torch.ones(3) * 2, torch.from_numpy(numpy.zeros(3)) + 1
    torch.utils.swap_tensors(first, second)
    return first.tolist(), weakref.getweakrefcount(first)


def tensors_die_at_once(model):
    reference = weakref.ref(torch.relu(ones(3) + 1)[1:].clone())
    return reference() is None


def state_of_the_process(model):
    is_sequence = ctypes.pythonapi.PySequence_Check(ctypes.py_object(ones(2)))
    return [
        torch._C._len_torch_dispatch_stack(),
        torch._C._len_torch_function_stack(),
        torch.overrides.has_torch_function((ones(2),)),
        str(torch._C._dispatch_tls_local_include_set()),
        torch.autograd._profiler_enabled(),
        DEVICE == "cuda" and torch.cuda.get_sync_debug_mode(),
        torch.add is ADD and torch.Tensor.__mul__ is MULTIPLY,
        is_sequence,
        repr(warnings.filters),
        sys.gettrace() is None and sys.getprofile() is None,
    ]


def read_on_another_thread(model):
    with warnings.catch_warnings(), ThreadPoolExecutor(1) as pool:
        warnings.simplefilter("error")
        return pool.submit(lambda: (ones(2) * 0).sum().item()).result()


def where_warnings_point(model):
    class Deprecated(nn.Module):
        def forward(self):
            warnings.warn("old", stacklevel=4)
            return logging.getLogger().findCaller(stacklevel=4)[:2]

    complex_ones, weights = ones(2, dtype=torch.complex64), ones(1, requires_grad=True)
    torch.set_warn_always(True)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        caller = Deprecated()()
        torch.tensor(weights)
        complex_ones.to(torch.float32)
        float(weights)
        functional.mse_loss(ones(2, 1), ones(2))
        ones(2)[ones(2, dtype=torch.uint8)]
    torch.set_warn_always(False)
    assert len(caught) >= 5 and {each.filename for each in caught} == {__file__}, caught
    # The `logging` of Python 3.10 skips no frames, so its `stacklevel` counts our wrapper's too.
    return caller if sys.version_info >= (3, 11) else None, [each.lineno for each in caught]


def where_errors_point(model):
    lines = []
    for fail in (lambda: model(ones(3)), lambda: ones(2) + ones(3), lambda: ones(2).to("nowhere")):
        try:
            fail()
        except RuntimeError as error:
            entry = error.__traceback__
            while entry is not None and sys.version_info >= (3, 11):
                lines.append((entry.tb_frame.f_code.co_filename, entry.tb_lineno))
                entry = entry.tb_next
    return lines


def pickled_methods(model):
    things = (
        nn.Module.__call__,
        model.__call__,
        ones(2).to,
        ones(2).__add__,
        torch.amp.GradScaler.step,
    )
    sizes = []
    for library in (pickle, cloudpickle, dill):
        for thing in things:
            data = library.dumps(thing)
            sizes.append((b"stepprof" in data, callable(library.loads(data))))
    return sizes


def own_function_mode(model):
    seen = []

    class Listener(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            seen.append(func.__name__)
            return func(*args, **(kwargs or {}))

    with Listener(), torch.device(DEVICE):
        (model(torch.ones(2, 4)) + 1)[0].sum().detach().cpu().item()
    return seen


def own_dispatch_mode(model):
    seen = []

    class Listener(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.append(str(func))
            return func(*args, **(kwargs or {}))

    with Listener():
        (model(ones(2, 4)) + 1)[0].sum().backward()
    return seen


def subclass_sees_only_its_calls(model):
    seen = []

    class Tagged(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            seen.append((func.__name__, func is torch.add, func is torch.Tensor.mul))
            return super().__torch_function__(func, types, args, kwargs)

    tagged = ones(2, 4).as_subclass(Tagged)
    torch.add(model(tagged), 1).mul(2)[0].cpu()
    return seen


def overridden_method_runs_once(model):
    calls, original = [], torch.Tensor.sin
    torch.Tensor.sin = lambda tensor: calls.append(1) or original(tensor)
    try:
        ones(2).sin()
    finally:
        del torch.Tensor.sin
    return len(calls)


def python_inside_an_argument(model):
    seen = []

    class Size:
        def __index__(self):
            seen.append(torch._C._len_torch_function_stack())
            return len(ones(3) + ones(3))

    class Cycle:
        def __del__(self):
            seen.append(torch.add(ones(2), 1).numel())

    thresholds = gc.get_threshold()
    gc.collect(0)
    gc.set_threshold(1)
    for _ in range(20):
        cycle = Cycle()
        cycle.itself = cycle
        del cycle
        torch.zeros(2, Size()).add(1)
    gc.set_threshold(*thresholds)
    gc.collect()
    return sorted(set(seen))


def own_python_profiler(model):
    profiler = cProfile.Profile()
    profiler.runcall(lambda: [torch.sin(model(ones(2, 4))) for _ in range(3)])
    stats = pstats.Stats(profiler).stats
    return [stats[key][0] for key in sorted(stats) if key[2] == "forward" or "torch.sin" in key[2]]


def own_debugger(model):
    lines = []

    def trace(frame, event, _):
        if frame.f_code.co_filename == __file__:
            lines.append((event, frame.f_lineno))
            return trace
        return None

    def work():
        hidden = model(ones(2, 4)) + 1
        return torch.sin(hidden).cpu()

    sys.settrace(trace)
    work()
    sys.settrace(None)
    return lines


def own_coverage(model):
    measure = coverage.Coverage(data_file=None, include=[__file__], branch=True, config_file=False)
    measure.start()
    torch.sin(model(ones(2, 4)) + 1).cpu()
    measure.stop()
    return sorted(measure.get_data().arcs(__file__))


GRAPHS = []


@torch.compile(backend=lambda graph, _: GRAPHS.append(len(graph.graph.nodes)) or graph)
def _compiled(tensor):
    hidden = (tensor + 1)[0].to(torch.float64) * 2
    torch._dynamo.graph_break()
    return torch.sin(-hidden)


def compiles_once(model):
    return bits(_compiled(ones(2, 4))), list(GRAPHS)


def train(scenario):
    torch.manual_seed(0)
    if scenario is compiles_once:
        torch._dynamo.reset()
        GRAPHS.clear()
    model = nn.Linear(4, 4).to(DEVICE)
    optimizer, seen = torch.optim.SGD(model.parameters(), 0.01), []
    for _ in range(STEPS):
        model(ones(2, 4)).sum().backward()
        optimizer.step()
        seen.append(scenario(model))
    return seen, bits(model.weight)


def compare(scenario):
    plain = train(scenario)
    with tempfile.TemporaryDirectory() as folder:
        try:
            with stepprof.profile(folder, quiet=True, trace_steps=range(100)):
                traced = train(scenario)
        except Exception as error:
            return {"plain": plain, "traced": repr(error), "traced_steps": 0}
        traces = load(folder).timelines[0].traces
    return {"plain": plain, "traced": traced, "traced_steps": sum(bool(t.ops) for t in traces)}


print(json.dumps({name: compare(globals()[name]) for name in NAMES}))
