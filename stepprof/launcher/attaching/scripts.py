"""The commands that gdb runs. It may die between any two, so each leaves the job able to go on."""

import signal
import struct

from stepprof.launcher.attaching import detour, keeper
from stepprof.launcher.attaching.placement import Placement

# gdb puts breakpoints of its own into the libraries that it reads, so it is shown none.
_ATTACH = """
set language c
set sysroot /dev/null
set may-insert-breakpoints off
set may-write-registers off
set print thread-events off
handle all nostop noprint pass
handle SIGINT nostop noprint pass
attach {pid}
"""

# The address of malloc differs if the job has become another program since it was read. Thread 1
# is the main one. The answer counts only once its first byte is set, so that is written last.
_ENTER = """
if *(long *) {malloc_slot} == {malloc}
  echo {redirecting}\\n
  thread 1
  {write_detour}
  set *(long *) {main_thread} = $fs_base
  {redirect}
  set *(char *) {is_armed} = 1
  {stop_on_wake_signal}
  catch syscall {getppid}
  condition $bpnum (long) $pc == {asked}
  continue
  if (long) $pc == {asked}
    {write_answer}
    set *(char *) $rsp = 1
    echo {answered}\\n
  end
  {restore}
end
detach
echo {finished}\\n
"""


def entering(pid: int, placement: Placement, code: str, wake_signal: int) -> str:
    """Has one thread of the job run the Python `code`, unless `wake_signal` comes first."""
    answer = code.encode("ascii") + bytes(8 - len(code) % 8)
    assert len(answer) <= detour.ANSWER_SIZE
    wake = f"handle {signal.Signals(wake_signal).name} stop nopass" if wake_signal else ""
    address, table = placement.address, placement.table
    redirect = [_replace(each.slot, each.original, each.entry) for each in placement.redirections]
    return _ATTACH.format(pid=pid) + _ENTER.format(
        malloc_slot=placement.malloc_slot,
        malloc=table["malloc"],
        redirecting=keeper.REDIRECTING,
        write_detour=_write(str(address), detour.link(table)),
        main_thread=address + 8 * detour.TABLE.index("main_thread"),
        redirect="\n".join(redirect),
        is_armed=table["is_armed"],
        stop_on_wake_signal=wake,
        getppid=detour.SYS_GETPPID,
        asked=address + detour.OFFSET_OF_LABEL["asked"],
        write_answer=_write("((long) $rsp + 8)", answer),
        answered=keeper.ANSWERED,
        restore=_restore(placement),
        finished=keeper.FINISHED,
    )


def cleaning_up(pid: int, placement: Placement) -> str:
    """Undoes what an unfinished entering has left. No thread runs while a slot is half written."""
    return f"{_ATTACH.format(pid=pid)}{_restore(placement)}\ndetach\n"


def _restore(placement: Placement) -> str:
    return "\n".join(
        _replace(each.slot, each.entry, each.original) for each in placement.redirections
    )


def _replace(slot: int, old: int, new: int) -> str:
    return f"if *(long *) {slot} == {old}\nset *(long *) {slot} = {new}\nend"


def _write(address: str, data: bytes) -> str:
    """gdb reads an array of words much faster than one of bytes, and the job stands meanwhile."""
    words = ", ".join(f"{each:#x}UL" for (each,) in struct.iter_unpack("<Q", data))
    return f"set {{unsigned long[{len(data) // 8}]}} {address} = {{{words}}}"
