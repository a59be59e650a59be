"""Tells validation from the passes without gradients that every step makes."""

from stepprof.capture.journal import Journal
from stepprof.capture.sites import Site
from stepprof.capture.step_log import DATA, EVALUATION, EVALUATION_CALLS, LOADER_START, StepLog

# What a forward pass is for, as far as the module and the grad mode tell.
LEARNING, NO_PARAMETERS, INFERENCE, VALIDATION = range(4)
MAX_CALLS = 1024
MAX_GAP_S = 0.02


class EvaluationWatch:
    """A teacher or a generator runs in every step; validation did not run in the step before."""

    def __init__(self, log: StepLog, journal: Journal) -> None:
        self._log, self._journal = log, journal
        self.active = False  # else `start_step` and `learned` have nothing to do
        self._calls: set[int] = set()
        self._routine: set[int] = set()
        self._until = 0.0  # the end of the last evaluation pass
        self._began = 0.0
        self._loader = self._training_loader = 0
        self._fetch_s = self._start_s = 0.0  # of self._loader, since the last pass

    def start_step(self) -> None:
        self.active = bool(self._calls)
        self._routine, self._calls = self._calls, set()
        self._until = self._fetch_s = self._start_s = 0.0

    def is_routine(self, site: Site, module: int) -> bool:
        call, self.active = hash((site.key, module)), True
        if len(self._calls) < MAX_CALLS:
            self._calls.add(call)
        return call in self._routine

    def fetched(self, loader: int, seconds: float, starting: bool) -> None:
        if loader != self._loader:
            self._loader, self._fetch_s, self._start_s = loader, 0.0, 0.0
        self.active = True
        self._fetch_s += seconds
        self._start_s += seconds * starting

    def learned(self) -> None:
        if self._fetch_s:  # else the last loader fed an evaluation
            self._training_loader = self._loader
        self._until = 0.0

    def begin_pass(self, site: Site, now: float) -> None:
        sums = self._log.sums
        if not sums[EVALUATION_CALLS]:
            self._journal.event("evaluation", now, 0.0, site)
        sums[EVALUATION_CALLS] += 1
        fetch_s = 0.0
        if self._loader != self._training_loader:  # its loading is not the training loader's
            fetch_s = min(self._fetch_s, sums[DATA])
            sums[DATA] -= fetch_s
            sums[LOADER_START] = max(sums[LOADER_START] - self._start_s, 0.0)
        self._fetch_s = self._start_s = 0.0
        self._began = now - fetch_s

    def end_pass(self, now: float) -> None:
        # The metrics between two passes are evaluation too.
        follows = self._began - self._until < MAX_GAP_S + 2 * (now - self._began)
        self._log.sums[EVALUATION] += now - (self._until if follows else self._began)
        self._until = now

    @property
    def evaluating(self) -> bool:
        return bool(self._until)
