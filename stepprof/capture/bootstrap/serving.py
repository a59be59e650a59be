"""The job's side of `stepprof attach`, once `arrival.py` has loaded stepprof into it."""

import sys
import threading
from types import ModuleType
from typing import Any

from stepprof.capture.control.attachment import POLL_S, Attachment
from stepprof.capture.control.link import Link
from stepprof.capture.core.threads import collector_pause
from stepprof.capture.core.threads.hidden_thread import HiddenThread
from stepprof.capture.options import Options
from stepprof.capture.patching.ownership import ignoring
from stepprof.capture.session import Session, active_session
from stepprof.version import __version__

PATCHED_PACKAGES = (
    "torch",
    "torchdata",
    "oneflow",
    "lightning",
    "pytorch_lightning",
    "transformers",
)


def serve(socket: Any, thresholds: tuple[int, ...]) -> None:
    """Returns when the job is as it was before. `thresholds` are the collector's from then."""
    collector_pause.take_over(threading.get_ident(), thresholds)
    try:
        link = Link(socket)
        thread = HiddenThread(lambda: _serve(link))
        thread.start()
        thread.join(timeout=-1)
        with ignoring(EOFError):
            link.check_descriptor()  # The caller is about to close the socket.
    finally:
        collector_pause.end(threading.get_ident())


def _serve(link: Link) -> None:
    try:
        running = active_session()
        if running is not None:
            where = f": follow it with `stepprof watch {running.folder}`" if running.folder else ""
            link.send("refused", f"stepprof is recording it already{where}")
        elif _is_loader_worker():
            link.send("refused", "it is a loader's worker: give the id of its parent")
        else:
            link.send("hello", __version__)
            _record(link)
    except (OSError, EOFError):
        pass  # The attacher has gone.
    except Exception as error:
        with ignoring(OSError, EOFError):
            link.send("refused", f"stepprof failed in it ({error!r})")


def _record(link: Link) -> None:
    while not (messages := link.receive(POLL_S)):
        pass
    _, options, count = messages[0]
    while _is_importing_framework():  # Half a module cannot be patched.
        link.receive(POLL_S)
    session = Session(Options.decode(options), is_attached=True)
    recorder = session.core.recorder
    try:
        recorder.follow_thread(threading.main_thread().ident)  # The first pass may correct it.
        attachment = Attachment(session.core, link, count, session.end_steps)
        session.start()
        attachment.run(session.stopping)
    finally:
        recorder.turn_off()  # The counters must not be read from this thread.
        session.stop()
    link.send("stopped")


def _is_patched(module: str) -> bool:
    return module.partition(".")[0] in PATCHED_PACKAGES


def _is_importing_framework() -> bool:
    modules = (m for name, m in sys.modules.copy().items() if _is_patched(name))
    specs = (vars(each).get("__spec__") for each in modules if type(each) is ModuleType)
    return any(getattr(spec, "_initializing", False) for spec in specs)


def _is_loader_worker() -> bool:
    workers = (sys.modules.get(f"{name}.utils.data._utils.worker") for name in ("torch", "oneflow"))
    return any(getattr(each, "_worker_info", None) is not None for each in workers)
