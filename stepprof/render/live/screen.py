"""Keeps the view up to date: in place on a terminal, and as a log of news in a pipe."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import IO

from rich.live import Live
from rich.text import Text

from stepprof.errors import StepprofError
from stepprof.recording.reader import holds_recording, newest_run
from stepprof.render.live.follow import WatchedRun
from stepprof.render.live.view import draw_job, summarise_job
from stepprof.render.phrases import plain
from stepprof.render.terminal import make_console, render_for

PIPE_INTERVAL_S = 30.0
READING_SHARE = 0.2  # Reading takes only this share of the time, as the job may need the cores.
LONGEST_PAUSE_S = 5.0


def print_once(folder: Path, file: IO[str]) -> None:
    watched = _look(folder, None)
    if watched is None:
        raise StepprofError(f"{folder} holds no run: start one with `stepprof run -o {folder}`")
    file.write(_render(folder, watched, file))


def watch(folder: Path, interval: float, file: IO[str]) -> Path:
    """Follow the newest run in `folder` to its end, and return it."""
    console = make_console(file)
    if not console.is_terminal or console.is_dumb_terminal:
        return _follow(folder, interval, _log_news(folder, file))
    with Live(console=console, auto_refresh=False, transient=True) as live:

        def show(watched: WatchedRun | None) -> None:
            console.width = make_console(file).width  # the window may have been resized
            live.update(Text.from_ansi(_render(folder, watched, file).rstrip()), refresh=True)

        return _follow(folder, interval, show)


def _follow(folder: Path, interval: float, show: Callable[[WatchedRun | None], None]) -> Path:
    watched = None
    while True:
        began = time.monotonic()
        watched = _look(folder, watched)
        if watched is not None and watched.has_ended:
            return watched.folder
        pause = min((time.monotonic() - began) / READING_SHARE, LONGEST_PAUSE_S)
        show(watched)
        time.sleep(max(interval, pause))


def _look(folder: Path, watched: WatchedRun | None) -> WatchedRun | None:
    try:
        if not holds_recording(folder):
            if folder.is_file():
                raise StepprofError(f"{folder} is not a recording: read it with `stepprof report`")
            return None
        newest = newest_run(folder)
    except FileNotFoundError:  # an old run is being deleted
        return watched
    except OSError as error:
        raise StepprofError(f"cannot read {folder}: {error.strerror}") from error
    if watched is None or watched.folder != newest:
        watched = WatchedRun(newest)
    watched.update()
    return watched


def _log_news(folder: Path, file: IO[str]) -> Callable[[WatchedRun | None], None]:
    last: object = ()
    due = 0.0

    def show(watched: WatchedRun | None) -> None:
        nonlocal last, due
        text = _render(folder, watched, file)
        summary = summarise_job(watched) if watched is not None else None
        if summary != last or (watched is not None and time.monotonic() >= due):
            last, due = summary, time.monotonic() + PIPE_INTERVAL_S
            print(time.strftime("[%H:%M:%S]"), text, file=file, flush=True)

    return show


def _render(folder: Path, watched: WatchedRun | None, file: IO[str]) -> str:
    if watched is None:
        waiting = Text(plain(f"Waiting for a run in {folder}"), style="dim")
        return render_for(file, lambda console: console.print(waiting))
    watched.analyse()
    return render_for(file, lambda console: console.print(draw_job(watched, console.width)))
