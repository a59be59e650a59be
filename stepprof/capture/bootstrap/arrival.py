"""The first code that `stepprof attach` runs in a job. It is run as text, with no `__file__`.

It interrupts one of the program's threads, so it only starts a thread of its own. That one calls
the attacher back, at an address that is no file and that vanishes with the attacher. The job may
get here long after the attacher has gone, so only a listener of the job's own user is believed.
"""

import _thread
import gc

# A collection on the new thread would run the program's finalizers there. So the collector is
# paused until `collector_pause`, which has the same value, is loaded and takes over.
_OUT_OF_REACH = 2**31 - 1
_thresholds = [gc.get_threshold()]


def _end_pause() -> None:
    """If an earlier arrival had paused it already, that one ends the pause."""
    while _thresholds:
        thresholds = _thresholds.pop()
        if thresholds[0] != _OUT_OF_REACH:
            gc.set_threshold(*thresholds)


def _arrive() -> None:
    import _signal  # type: ignore[import-not-found]
    import _socket
    import os

    _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
    link = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
    try:
        link.settimeout(60)
        link.connect(f"\0stepprof-attach-{os.getpid()}")
        credentials = link.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)
        _, user, _ = memoryview(credentials).cast("I")
        package = link.recv(8192) if user == os.geteuid() else b""
        if package:
            try:
                if _wait_for_framework():
                    _serve(link, os.fsdecode(package))
                else:
                    link.sendall(
                        b"it has imported neither PyTorch nor OneFlow: give a trainer's id\n"
                    )
            except Exception as error:
                link.sendall(f"stepprof could not be loaded into it ({error!a})\n".encode())
    except OSError:
        pass
    finally:
        link.close()
        _end_pause()


def _wait_for_framework() -> bool:
    """Whichever thread first imports `threading` is taken for the main one, so we must not."""
    import sys
    import time

    for _ in range(30):
        if "threading" in sys.modules and ("torch" in sys.modules or "oneflow" in sys.modules):
            return True
        time.sleep(0.1)
    return False


def _serve(link: object, package: str) -> None:
    import sys
    from _frozen_importlib import module_from_spec
    from _frozen_importlib_external import spec_from_file_location

    isolation = "stepprof.capture.patching.standard_imports"
    # Putting our folder on sys.path would expose another environment's packages.
    for name, file in (("stepprof", "__init__"), (isolation, "capture/patching/standard_imports")):
        if name not in sys.modules:
            spec = spec_from_file_location(name, f"{package}/{file}.py")
            assert spec is not None and spec.loader is not None
            module = sys.modules[name] = module_from_spec(spec)
            try:
                spec.loader.exec_module(module)
            except Exception:
                del sys.modules[name]
                raise
    # PyTorch imports every other standard module that capture does, so those have no namesakes.
    with sys.modules[isolation].StandardImports(["resource"]):
        from stepprof.capture.bootstrap.serving import serve
    serve(link, _thresholds.pop())


gc.set_threshold(_OUT_OF_REACH, _OUT_OF_REACH, _OUT_OF_REACH)
try:
    _thread.start_new_thread(_arrive, ())
except BaseException:
    _end_pause()
    raise
