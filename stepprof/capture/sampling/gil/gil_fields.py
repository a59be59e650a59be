"""Finds the interpreter's own record of the GIL in memory."""

import contextlib
import os
import struct
import sys
from collections.abc import Callable

with contextlib.suppress(ImportError):  # Python can be built without it
    import ctypes

# How CPython's `_gil_runtime_state` begins: interval, last_holder, locked. Then switch_number.
_HELD_GIL = struct.Struct("@LPi")
_SWITCHES_OFFSET = struct.calcsize("@LPi0L")
_RTLD_DL_SYMENT = 1
_SYMBOL_SIZE_OFFSET = 16  # of `st_size` in an `Elf64_Sym`
_MAX_SWITCHES_MEANWHILE = 100_000
# The fields are private, and a later Python may keep others there. CI tests each of these.
TESTED_VERSIONS = ((3, 10), (3, 11), (3, 12), (3, 13), (3, 14))
OFF_VARIABLE = "STEPPROF_NO_GIL_WRITE"


class Unavailable(Exception):
    """Its message tells the user why."""


class GilFields:
    """Two numbers inside the interpreter. Only a thread that holds the GIL may use them."""

    def __init__(self, interval_us: int, set_interval: Callable[[float], None]) -> None:
        if os.environ.get(OFF_VARIABLE, "0") not in ("", "0"):
            raise Unavailable(f"{OFF_VARIABLE} is set")
        if sys.version_info[:2] not in TESTED_VERSIONS:
            raise Unavailable("it has not been tested on this version of Python")
        if sys.platform != "linux" or struct.calcsize("L") != 8:
            raise Unavailable("it needs 64-bit Linux")
        if sys.implementation.name != "cpython" or "t" in sys.abiflags:
            raise Unavailable("it needs CPython with a GIL")
        try:
            address = _find_held_gil(interval_us)
        except (NameError, AttributeError, ValueError, OSError):
            raise Unavailable("it needs ctypes, glibc and the interpreter's symbols") from None
        self.interval_us = ctypes.c_ulong.from_address(address)
        self.switches = ctypes.c_ulong.from_address(address + _SWITCHES_OFFSET)
        self._switches_at_first = self.switches.value
        # The field must follow the interpreter's own setter, which rounds down.
        try:
            set_interval((interval_us + 1.5) * 1e-6)
            follows = self.interval_us.value == interval_us + 1
        finally:
            set_interval((interval_us + 0.5) * 1e-6)
        if not follows:
            raise Unavailable("the interpreter's switch interval was not found")

    def confirm_switch(self) -> None:
        """Call this on another thread than the one that made the object, before any write."""
        if not 0 < self.switches.value - self._switches_at_first < _MAX_SWITCHES_MEANWHILE:
            raise Unavailable("the interpreter's count of thread switches was not found")


def _find_held_gil(interval_us: int) -> int:
    # The program shares `ctypes.pythonapi`, and would see the result types that we set there.
    process = ctypes.PyDLL(None)
    start = ctypes.addressof(ctypes.c_char.in_dll(process, "_PyRuntime"))
    info, symbol = (ctypes.c_void_p * 4)(), ctypes.c_void_p()
    process.dladdr1(ctypes.c_void_p(start), info, ctypes.byref(symbol), _RTLD_DL_SYMENT)
    if not symbol.value or info[3] != start:
        raise Unavailable("the size of the interpreter's state is unknown")
    size = ctypes.c_uint64.from_address(symbol.value + _SYMBOL_SIZE_OFFSET).value
    process.PyThreadState_Get.restype = ctypes.c_void_p
    pattern = _HELD_GIL.pack(interval_us, process.PyThreadState_Get(), 1)
    runtime = ctypes.string_at(start, size)
    if runtime.count(pattern) != 1:
        raise Unavailable("the interpreter's switch interval was not found")
    return start + runtime.index(pattern)
