"""Writes recordings in the real format, on a clock that the test controls."""

import numpy as np

from stepprof.recording.writer import Writer

COLUMNS = "data forward backward optimizer gc evaluation calls start size shapes collective own"


class FakeRun:
    def __init__(self, folder, name="rank0.stepprof", started=0.0):
        folder.mkdir(parents=True, exist_ok=True)
        self.path, self.now, self._ids = folder / name, 100.0, 0
        self._noise = np.random.default_rng(0)
        self.writer = Writer()
        header = {"started": started, "rank": 0, "world_size": 1, "restart": 0}
        self.writer.open(str(self.path), header)

    def stack(self, *frames):
        """Each frame is (file, line, function), and optionally its source."""
        numbers = []
        for file, line, function, *source in frames:
            self._ids += 1
            user = "site-packages" not in file
            self.writer.note("frame", self._ids, file, line, function, user, "".join(source))
            numbers.append(self._ids)
        self._ids += 1
        self.writer.note("stack", self._ids, numbers)
        return self._ids

    def step(self, *stretches, **columns):
        """Each stretch is (stack, seconds), with 2% of noise."""
        start = self.now
        for stack, seconds in stretches:
            seconds *= 1 + 0.02 * self._noise.standard_normal()
            self.writer.row("samples", self.now + seconds / 2, stack, seconds, 4, 0)
            self.now += seconds
        values = [columns.pop(name, 0) for name in COLUMNS.split()]
        assert not columns
        self.writer.step(start, self.now - start, *values)

    def finish(self):
        self.writer.note("end")
        self.writer.flush()
        self.writer.close()
        return self.path
