# Makes a running Python start a thread. `entering.py` fills in the names that are between at-signs.
#
# A thread is borrowed only at the first instruction of a function, where the calling convention
# leaves nothing in the vector registers. So an interrupted matrix product cannot be spoiled.

set language c
set auto-solib-add off
set print thread-events off
handle all nostop noprint pass
handle SIGINT nostop noprint pass
handle SIGURG stop nopass
attach @PID@
sharedlibrary libpython

# When the attacher gives up or dies, our input closes. SIGURG, which programs ignore, then ends
# the wait below.
shell exec 3<&0; (read line <&3 || kill -s URG @PID@) &

set $releases_gil = (long) &PyEval_SaveThread
set $allocates = (long) &PyObject_Malloc
set $never_runs = (long) &Py_BytesMain
set $run_string = (long) &PyRun_SimpleString
set $add_pending_call = (long) &Py_AddPendingCall
set $raw_malloc = (long) &PyMem_RawMalloc
set $error_occurred = (long) &PyErr_Occurred

# This calls a function with two arguments, and leaves what it returned in $result.
define invoke
  if $_isvoid($rip)
    set $result = ((long (*)(long, long)) $arg0)($arg1, $arg2)
  else
    # On x86-64 gdb's own call writes the vector registers back. Where the processor has more of
    # them than gdb knows, as with AMX and gdb 13, that fails and leaves the thread broken.
    set $own_sp = (long) $rsp
    set $own_pc = (long) $rip
    set $own_rdi = $rdi
    set $call_sp = (($own_sp - 256) & ~15) - 8
    set *(long *) $call_sp = $never_runs
    break *$never_runs
    set $rdi = $arg1
    set $rsi = $arg2
    set $rsp = $call_sp
    set $rip = $arg0
    while (long) $rip != $never_runs
      continue
    end
    set $result = $rax
    set $rdi = $own_rdi
    set $rsp = $own_sp
    set $rip = $own_pc
    delete
  end
end

define copy_code
  invoke $raw_malloc @SIZE@ 0
  set $code = $result
  set {char[@SIZE@]} $code = "@CODE@"
end

break *$releases_gil
break *$allocates
continue
if (long) $pc == $allocates && $_thread != 1
  delete $bpnum
  continue
end
delete
handle SIGURG nostop noprint nopass

# A thread that a signal has stopped may stand there too, which is as good.
if $_thread == 1 && ((long) $pc == $releases_gil || (long) $pc == $allocates)
  copy_code
  invoke $add_pending_call $run_string $code
else
  # Pending calls wait for the main thread, which may be in join(). This thread is about to let
  # other threads run Python, so it can run some itself, unless it is raising an exception.
  if (long) $pc == $releases_gil
    invoke $error_occurred 0 0
    if $result == 0
      copy_code
      invoke $run_string $code 0
    end
  end
end
detach
echo stepprof: finished\n
