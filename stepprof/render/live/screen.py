"""Keeps the view up to date: in place on a terminal, and as a log of news in a pipe."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import IO

from rich.live import Live
from rich.text import Text

from stepprof.errors import StepprofError
from stepprof.recording.reader import holds_recording, newest_run
from stepprof.render.live.follow import Follower
from stepprof.render.live.view import draw_job, summarise_job
from stepprof.render.phrases import plain
from stepprof.render.terminal import make_console, render_for

PIPE_INTERVAL_S = 30.0
READING_SHARE = 0.2  # of the time: the job may need this machine's cores
LONGEST_PAUSE_S = 5.0


def print_once(folder: Path, file: IO[str]) -> None:
    follower = _look(folder, None)
    if follower is None:
        raise StepprofError(f"{folder} holds no run: start one with `stepprof run -o {folder}`")
    file.write(_render(folder, follower, file))


def watch(folder: Path, interval: float, file: IO[str]) -> Path:
    """Follow the newest run in `folder` to its end, and return it."""
    console = make_console(file)
    if not console.is_terminal or console.is_dumb_terminal:
        return _follow(folder, interval, _log_news(folder, file))
    with Live(console=console, auto_refresh=False, transient=True) as live:

        def show(follower: Follower | None) -> None:
            console.width = make_console(file).width  # the window may have been resized
            live.update(Text.from_ansi(_render(folder, follower, file).rstrip()), refresh=True)

        return _follow(folder, interval, show)


def _follow(folder: Path, interval: float, show: Callable[[Follower | None], None]) -> Path:
    follower = None
    while True:
        began = time.monotonic()
        follower = _look(folder, follower)
        if follower is not None and follower.has_ended:
            return follower.run
        pause = min((time.monotonic() - began) / READING_SHARE, LONGEST_PAUSE_S)
        show(follower)
        time.sleep(max(interval, pause))


def _look(folder: Path, follower: Follower | None) -> Follower | None:
    try:
        if not holds_recording(folder):
            if folder.is_file():
                raise StepprofError(f"{folder} is not a recording: read it with `stepprof report`")
            return None
        newest = newest_run(folder)
    except FileNotFoundError:  # an old run is being deleted
        return follower
    except OSError as error:
        raise StepprofError(f"cannot read {folder}: {error.strerror}") from error
    if follower is None or follower.run != newest:
        follower = Follower(newest)
    follower.update()
    return follower


def _log_news(folder: Path, file: IO[str]) -> Callable[[Follower | None], None]:
    last: object = ()
    due = 0.0

    def show(follower: Follower | None) -> None:
        nonlocal last, due
        text = _render(folder, follower, file)
        summary = summarise_job(follower) if follower is not None else None
        if summary != last or (follower is not None and time.monotonic() >= due):
            last, due = summary, time.monotonic() + PIPE_INTERVAL_S
            print(time.strftime("[%H:%M:%S]"), text, file=file, flush=True)

    return show


def _render(folder: Path, follower: Follower | None, file: IO[str]) -> str:
    if follower is None:
        waiting = Text(plain(f"Waiting for a run in {folder}"), style="dim")
        return render_for(file, lambda console: console.print(waiting))
    follower.analyse()
    return render_for(file, lambda console: console.print(draw_job(follower, console.width)))
