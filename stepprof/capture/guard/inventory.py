"""The names that the folders near a program held before it started.

A file's birth time does not show that it has taken an older file's place, and some file systems
keep no birth time at all.
"""

import contextlib
import json
import os
import time
from collections import deque
from collections.abc import Iterable

MAX_NAMES = 50_000
MAX_NAMES_IN_FOLDER = 5_000  # A larger folder holds a data set, and is left out.
MAX_SECONDS = 0.25
_FILE = "inventory.json"


def take(shared_folder: str, trees: Iterable[str], flat_folders: Iterable[str]) -> None:
    """List `trees` from the top down for as long as the budget lasts, and keep the result."""
    waiting = deque((os.path.realpath(each), True) for each in trees)
    waiting.extend((os.path.realpath(each), False) for each in flat_folders)
    listings: dict[str, list[str]] = {}
    deadline, count = time.monotonic() + MAX_SECONDS, 0
    while waiting and count < MAX_NAMES and time.monotonic() < deadline:
        folder, descends = waiting.popleft()
        if folder in listings or (entries := _entries(folder)) is None:
            continue
        listings[folder] = [entry.name for entry in entries]
        count += len(entries)
        if descends:
            waiting.extend((entry.path, True) for entry in entries if _may_hold_results(entry))
    with contextlib.suppress(OSError), open(os.path.join(shared_folder, _FILE), "w") as file:
        json.dump(listings, file)


def load(shared_folder: str) -> dict[str, frozenset[str]]:
    try:
        with open(os.path.join(shared_folder, _FILE), "rb") as file:
            return {folder: frozenset(names) for folder, names in json.load(file).items()}
    except (OSError, ValueError):
        return {}


def _entries(folder: str) -> "list[os.DirEntry[str]] | None":
    try:
        with os.scandir(folder) as listing:
            entries = [each for each, _ in zip(listing, range(MAX_NAMES_IN_FOLDER), strict=False)]
    except OSError:
        return None
    return entries if len(entries) < MAX_NAMES_IN_FOLDER else None


def _may_hold_results(entry: "os.DirEntry[str]") -> bool:
    if entry.name.startswith(".") or entry.name in ("site-packages", "__pycache__"):
        return False
    with contextlib.suppress(OSError):
        return entry.is_dir(follow_symlinks=False)
    return False
