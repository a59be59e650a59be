"""Imports the modules that its arguments name, and then forks a program for each request.

`serve` returns in the fork, and its caller runs the program. So this file has no frame in the
program's stacks, and the interpreter ends in its usual way, with the program's exit status.
"""

import atexit
import ctypes
import functools
import gc
import importlib
import os
import runpy
import signal
import site
import socket
import subprocess
import sys
import threading
from importlib.machinery import SourceFileLoader

from tests.processes import forking
from tests.processes.commands import imports_for

PR_SET_PDEATHSIG = 1


def serve():
    libraries = []
    atexit.register(_leave_allocated, libraries)  # The first to register runs last.
    for module in sys.argv[1:]:
        importlib.import_module(module)
    own = {*sys.stdlib_module_names, "__main__", "__mp_main__", "sitecustomize", "stepprof"}
    libraries += [name for name in sys.modules if name.partition(".")[0] not in own]
    assert threading.active_count() == 1, "a fork would lack a thread that an import has started"
    # The first entry comes from `-c`. The checkout goes last, where an installed package would be.
    sys.path[:] = [*sys.path[2:], sys.path[1]]
    request, streams = _fork_for_each(socket.socket(fileno=os.dup(0)))
    if request.command[1:4] == ["-m", "stepprof", "run"] and "torch" in sys.modules:
        request, streams = _fork_launcher_and_program(request, streams)
    return _become(request, streams)


def _fork_for_each(link):
    with link:
        while True:
            request, streams = forking.receive_request(link)
            reading, writing = os.pipe()
            if (between := os.fork()) == 0:
                if (child := os.fork()) == 0:
                    _close(reading, writing)
                    return request, streams
                os.write(writing, b"%d" % child)
                os._exit(0)
            _close(writing, *streams)
            os.waitpid(between, 0)
            link.send(os.read(reading, 32))
            _close(reading)


def _fork_launcher_and_program(request, streams):
    """Returns in both. The program is forked now, while no frame of the launcher is on the stack.

    It waits until the launcher starts it, and takes the command and the environment from there.
    """
    link, far_end = forking.make_link()
    if (program := os.fork()) == 0:
        forking.prctl(PR_SET_PDEATHSIG, int(signal.SIGKILL))
        link.close()
        _close(*streams)
        with far_end:
            return forking.receive_request(far_end)
    far_end.close()
    # The launcher never uses PyTorch, so it exits without running that library's C++ destructors.
    libc = ctypes.CDLL(None)
    libc.on_exit(libc._exit, None)

    def start_program(request, streams, prepare):
        if prepare is None:  # The launcher prepares the signals of the program, and of no other.
            return None
        subprocess.Popen = forking.FreshPopen
        with link:
            if imports_for(request.command, request.folder):
                forking.send_request(link, request, streams)
                return program
        os.waitpid(program, 0)
        return None

    subprocess.Popen = forking.popen_class(start_program)
    return request, streams


def _become(request, streams):
    """Does what Python does between `exec` and a program's first line, and returns the program."""
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    _close(*streams)
    os.chdir(request.folder)
    os.environ.clear()
    os.environ.update(request.environment)
    _seed_again()
    if request.command[1:3] != ["-m", "stepprof"]:
        for name in [name for name in sys.modules if name.partition(".")[0] == "stepprof"]:
            del sys.modules[name]

    sys.orig_argv, (_, first, *rest) = request.command, request.command
    sys.argv[:] = [first, *rest[1:]] if first == "-m" else [first, *rest]
    paths = [path for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path]
    sys.path[:] = dict.fromkeys([*paths, *sys.path])
    sys.modules.pop("sitecustomize", None)
    site.execsitecustomize()

    main = vars(sys.modules["__main__"])
    if first == "-m":
        sys.path.insert(0, request.folder)
        return functools.partial(runpy._run_module_as_main, rest[0])
    script = os.path.abspath(first)
    sys.path.insert(0, os.path.dirname(os.path.realpath(script)))
    main.update(__file__=script, __cached__=None, __loader__=SourceFileLoader("__main__", script))
    with open(script, "rb") as file:
        return functools.partial(exec, compile(file.read(), script, "exec"), main)


def _seed_again():
    """Every fork would otherwise draw the same numbers. Python sees to `random` itself."""
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.seed()


def _leave_allocated(libraries):
    """Taking the libraries apart at exit would copy most of the server's memory into the fork."""
    modules = [sys.modules.pop(name, None) for name in libraries]
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(modules))
    gc.freeze()


def _close(*descriptors):
    for descriptor in descriptors:
        os.close(descriptor)
