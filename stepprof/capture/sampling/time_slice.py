"""Asks Linux to run the calling thread as soon as it wakes.

The kernel often wakes the sampler on the training thread's core, and lets that thread finish its
time slice or block first. Samples would gather on the lines that block. Since Linux 6.12 a thread
with a shorter slice goes first, and gets no more CPU time for it. Older kernels ignore the request.
"""

import contextlib
import os
import struct
import sys

with contextlib.suppress(ImportError):  # Python can be built without it
    import ctypes

SLICE_NS = 100_000  # the shortest that the kernel grants
_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}  # glibc had no function for it until 2.41
# A `sched_attr`: size, policy, flags, nice, priority, runtime, deadline, period.
_ATTRIBUTES = struct.Struct("=IIQiIQQQ")


def ask_for_short_slice() -> None:
    if sys.platform != "linux" or sys.maxsize < 2**32:
        return
    with contextlib.suppress(NameError, OSError):
        call = _SCHED_SETATTR.get(os.uname().machine)
        if call is not None and os.sched_getscheduler(0) == os.SCHED_OTHER:
            nice = os.getpriority(os.PRIO_PROCESS, 0)
            wanted = _ATTRIBUTES.pack(_ATTRIBUTES.size, os.SCHED_OTHER, 0, nice, 0, SLICE_NS, 0, 0)
            this_thread = no_flags = ctypes.c_long(0)
            ctypes.PyDLL(None).syscall(ctypes.c_long(call), this_thread, wanted, no_flags)
