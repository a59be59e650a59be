"""Opens the file that a report, a comparison or an export is saved to."""

import contextlib
import os
import stat
from collections.abc import Iterable
from typing import BinaryIO

from stepprof.recording.model import Recording
from stepprof.recording.permissions import open_narrowed


def open_output(path: str, recordings: Iterable[Recording]) -> BinaryIO:
    """The file gets no wider permissions than the scripts whose lines `recordings` quote."""
    return open_narrowed(path, [file for each in recordings for file in _quoted_files(each)])


def _quoted_files(recording: Recording) -> list[str]:
    """The files whose permissions count. A recording stands in for a changed or missing script."""
    scripts = {script for timeline in recording.timelines for script in timeline.quoted_files}
    found = [script for script in scripts if os.path.isfile(script)]
    is_any_gone = any(map(os.path.isabs, scripts.difference(found)))
    for timeline in recording.timelines:
        file = recording.source
        if os.path.isdir(file):
            file = os.path.join(file, timeline.file)
        with contextlib.suppress(OSError):
            if timeline.quoted_files and (is_any_gone or not os.stat(file).st_mode & stat.S_IROTH):
                found.append(file)
    return found
