"""What a trace says that the device ran, or the CPU if there was no device."""

from typing import NamedTuple

from stepprof.recording.frames import Stack

TINY_KERNEL_S = 10e-6  # A launch costs the host about as much.
TINY_RUN_KERNELS = 10  # So many tiny kernels in a row are a run.
MAX_OCCURRENCE = 16  # Later calls of an op in one module are summed.


class Operands(NamedTuple):
    """Those of one call of a product, a convolution or attention, as far as they were recorded."""

    op: str = ""
    shapes: tuple[tuple[int, ...], ...] = ()  # One for each argument. It is empty for no tensor.
    types: tuple[str, ...] = ()
    scalars: tuple[str, ...] = ()  # The text of each argument that is no tensor.


class KernelCalls(NamedTuple):
    """The calls of one kernel or copy by one op at one place. On the CPU, an op's own time."""

    name: str
    calls: float
    seconds: float
    op: str = ""  # The outermost op that launched it.
    product: Operands = Operands()  # The product that it is a part of, if any.
    # The product's calls, shared out among each one's kernels by their time.
    product_calls: float = 0.0
    phase: str = "other"
    # In a backward pass, the next four are those of the forward op that it belongs to.
    module: str = ""
    stack: Stack = ()
    forward_op: str = ""
    occurrence: int = 0  # How often that call of the module had run the same op before.
    is_in_step: bool = False  # It was launched in one of the trace's whole steps.
    is_in_tiny_run: bool = False


class Kernels(NamedTuple):
    calls: list[KernelCalls]
    steps: int  # The trace's whole steps.
    on_device: bool
    exposed_s: float = 0.0  # The time in which collectives ran with no other kernel beside them.
    hides_graphs: bool = False  # The tracer did not see the kernels inside CUDA graphs.


class KeptTrace(NamedTuple):
    """What could be read of the trace beside a recording."""

    kernels: Kernels | None
    problem: str = ""
