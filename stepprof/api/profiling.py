"""`stepprof.profile()` and `stepprof.phase()`."""

from stepprof.capture.patching.standard_imports import StandardImports

with StandardImports():
    import contextlib
    import functools
    import os
    import sys
    from collections.abc import Callable, Iterable, Iterator
    from typing import TYPE_CHECKING, ParamSpec, TypeVar

    from stepprof.api.closing import print_closing_report
    from stepprof.api.stalls import Listeners, OnStall, StallFeed
    from stepprof.capture.endings import is_failure
    from stepprof.capture.launch import new_run_folder
    from stepprof.capture.options import Options
    from stepprof.capture.session import Session, active_session
    from stepprof.capture.spans.named_phases import OpenPhase
    from stepprof.errors import StepprofError
    from stepprof.recording.folders import CRASHED_MARK, DEFAULT_OUT, set_mark
    from stepprof.stderr import say

if TYPE_CHECKING:
    from stepprof.render.printable import PrintableReport

T = TypeVar("T")
P = ParamSpec("P")


class Profile:
    """Records the training inside a `with` block. See `profile`."""

    def __init__(
        self, options: Options, quiet: bool, own_folder: bool, listeners: Listeners | None = None
    ) -> None:
        self._options, self._quiet, self._own_folder = options, quiet, own_folder
        self._listeners = listeners or Listeners()
        self._feed: StallFeed | None = None
        self._session: Session | None = None
        self._is_inner = self._is_open = False
        self._folder: str | None = None

    def __enter__(self) -> "Profile":
        if self._is_open:
            raise StepprofError("this profile is already running: make another with profile()")
        outer = active_session()
        if outer is not None and outer.is_attached:  # The program's own recording comes first.
            outer.stop()
            outer = None
        self._is_inner, self._is_open, self._folder = outer is not None, True, None
        self._session = outer or Session(self._options)
        if outer is None:
            self._session.start()
        if self._listeners.on_stall is not None:
            self._feed = StallFeed(self._session, self._listeners)
        self._session.marker.enter_block()
        return self

    def __exit__(self, kind: object = None, error: object = None, trace: object = None) -> None:
        session, self._is_open = self._session, False
        assert session is not None
        failure = error if isinstance(error, BaseException) and is_failure(error) else None
        if self._is_inner:
            self._keep_own_copy(session, failure)
            self._close_feed()
            return
        session.note_exit(failure)
        session.stop()
        self._close_feed()
        if failure is not None and session.folder is not None:
            set_mark(session.folder, CRASHED_MARK)
        if not self._quiet and not session.failed and session.rank == 0 and session.is_own_process:
            print_closing_report(self.path or "")

    @property
    def path(self) -> str | None:
        """The recording's folder, once there is one."""
        return self._folder or (self._session.folder if self._session is not None else None)

    def step(self) -> None:
        """Mark the boundary between two steps. Call it once in each turn of the loop."""
        if self._is_open and self._session is not None:
            self._session.marker.step()

    def steps(self, iterable: Iterable[T]) -> Iterator[T]:
        """Yield the items of `iterable`, one step for each. Waiting for one counts as `data`."""
        if self._is_open and self._session is not None:
            return self._session.marker.steps(iterable)
        return iter(iterable)

    def report(self) -> "PrintableReport":
        """The diagnosis so far. It prints itself, and displays itself in a notebook."""
        if self._session is None or self.path is None:
            raise StepprofError("nothing has been recorded: run the loop inside `with profile():`")
        if self._session is active_session():
            self._session.flush()
        with StandardImports():
            from stepprof.api.sources import analyze

            return analyze(self.path)

    def _close_feed(self) -> None:
        feed, self._feed = self._feed, None
        if feed is not None:
            feed.close()

    def _keep_own_copy(self, session: Session, failure: BaseException | None) -> None:
        """One process has one recording. An inner block that names a folder gets a copy there."""
        if not self._own_folder or session.file is None:
            return
        try:
            folder = new_run_folder(self._options.out, session.rank, session.world_size)
            session.copy_to(folder, failure)
            self._folder = folder
        except OSError as error:
            say(f"stepprof: cannot write to {self._options.out}: {error}")


def profile(
    out: str | os.PathLike[str] | None = None,
    quiet: bool = False,
    *,
    step_on: str | None = None,
    trace_steps: Iterable[int] | None = None,
    sync_each_step: bool = False,
    nvtx_modules: bool = False,
    nsys_steps: Iterable[int] = (),
    on_stall: OnStall | None = None,
) -> Profile:
    """Record the `with` block into a new run under `out`, and print the report unless `quiet`.

    `trace_steps` lists the steps whose ops are traced: none if it is empty, and by default a few
    that stepprof chooses. `on_stall` is called with each `Stall` soon after it, on another thread.
    The other options are those of `stepprof run`.
    """
    if on_stall is not None and not callable(on_stall):
        raise StepprofError(f"on_stall must be a function that takes a stall, not {on_stall!r}")
    options = Options(
        out=os.path.abspath(DEFAULT_OUT if out is None else out),
        step_on=step_on,
        trace_steps=None if trace_steps is None else tuple(trace_steps),
        sync_each_step=sync_each_step,
        nvtx_modules=nvtx_modules,
        nsys_steps=tuple(nsys_steps),
    )
    return Profile(options, quiet, out is not None, Listeners(on_stall))


def phase(name: str) -> "Phase":
    """Give the time inside a block or a function its own name in the report.

    It does nothing while nothing is being recorded, or inside compiled code.
    """
    if _is_compiling():  # a graph break in a block that it does not know turns the compiler off
        return contextlib.nullcontext()  # type: ignore[return-value]
    return Phase(name)


class Phase:
    def __init__(self, name: str) -> None:
        self._name = str(name)
        self._open: list[tuple[Session, OpenPhase] | None] = []

    def __enter__(self) -> None:
        if _is_compiling():
            return
        session, phase = active_session(), None
        if session is not None:
            try:
                phase = session.named_phases.enter(self._name)
            except BaseException as error:
                session.fail(error)
        self._open.append((session, phase) if session is not None and phase is not None else None)

    def __exit__(self, *exception: object) -> None:
        if _is_compiling():
            return
        entered = self._open.pop()
        if entered is not None:
            session, phase = entered
            try:
                session.named_phases.leave(phase)
            except BaseException as error:
                session.fail(error)

    def __call__(self, original: Callable[P, T]) -> Callable[P, T]:
        name = self._name

        @functools.wraps(original)  # not contextlib's, which PyTorch 2.4 cannot compile
        def in_phase(*args: P.args, **kwargs: P.kwargs) -> T:
            with phase(name):  # a new one, for it may run on several threads
                return original(*args, **kwargs)

        return in_phase


def _is_compiling() -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and bool(torch.compiler.is_dynamo_compiling())
