"""Makes a Python parent leave once its stopped children have ended, as a launch script must."""

import opcode
import os
import sys
from collections.abc import Callable
from types import FrameType

from stepprof.capture.control.stopping import process_tree
from stepprof.capture.control.stopping.thread_activity import frames_from, standard_name
from stepprof.capture.patching.ownership import is_ours

_LAUNCHING_PACKAGES = ("torch.multiprocessing", "torch.distributed")
_RETURNS = {code for name, code in opcode.opmap.items() if name.startswith("RETURN_")}


def is_program(frame: FrameType | None) -> bool:
    """False for the code that only waits for children. It is left to finish that."""
    if frame is None or is_ours(frame.f_code) or standard_name(frame.f_code):
        return False
    module = getattr(frame.f_globals.get("__spec__"), "name", "")
    return not module.startswith(_LAUNCHING_PACKAGES)


def ends_by_itself(frame: FrameType | None) -> bool:
    """torchrun may have to wait for other machines, and a fork server ends with its parent."""
    if process_tree.is_fork_server(os.getpid()):
        return True
    names = (each.f_globals.get("__name__", "") for each in frames_from(frame))
    return any(name.startswith("torch.distributed.elastic.agent") for name in names)


def leave_after_wait(has_waited: Callable[[], bool], leave: Callable[[], None]) -> None:
    """Call `leave` on this thread when `has_waited`, before the program does anything more.

    The wait has begun already, so no wrapper would see its end.
    """

    def watch(frame: FrameType, event: str, _: object) -> None:
        if event == "return" and frame.f_back is None:  # Only the exit handlers are left.
            sys.setprofile(None)
            return
        if event == "c_exception" or sys.exc_info()[1] is not None:
            return
        if event == "return" and frame.f_code.co_code[frame.f_lasti] not in _RETURNS:
            return  # An error is on its way, and may be all that tells why a child failed.
        if is_ours(frame.f_code) or frame.f_code.co_name == "__del__":
            return
        if is_program(frame if event.startswith("c_") else frame.f_back) and has_waited():
            leave()

    sys.setprofile(watch)
