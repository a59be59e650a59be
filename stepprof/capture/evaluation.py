"""Tells validation from the passes without gradients that every step makes."""

import re

from stepprof.capture.journal import Journal
from stepprof.capture.sites import Site
from stepprof.capture.step_log import (
    DATA,
    EVALUATION,
    EVALUATION_CALLS,
    LOADER_START,
    OPTIMIZER,
    StepLog,
)

# What a forward pass is for, as far as the module and the grad mode tell.
LEARNING, NO_PARAMETERS, INFERENCE, VALIDATION = range(4)
MAX_CALLS = 1024
MAX_GAP_S = 0.02
_EVALUATES = re.compile(r"_?(eval|valid|test$)")


class EvaluationWatch:
    """A teacher or a generator runs in every step; validation did not run in the step before."""

    def __init__(self, log: StepLog, journal: Journal) -> None:
        self._log, self._journal = log, journal
        self.active = False  # else `start_step` and `learned` have nothing to do
        self.occasional = False  # the latest pass trains, but not in every step
        self._calls: set[int] = set()
        self._routine: set[int] = set()
        self._before_learning: set[int] = set()  # calls that a backward pass followed in their step
        self._call = self._previous_call = 0  # the latest, and that of the last evaluation pass
        # Passes after an update may lead to another, as of a generator that trains now and then.
        self._in_doubt: tuple[float, Site] | None = None  # the first, unless one was clearly not
        self._doubted: set[int] = set()
        self._with_gradients = False
        self._cleared: set[int] = set()
        self._until = 0.0  # the end of the last evaluation pass
        self._began = 0.0
        self._loader = self._training_loader = 0
        self._fetch_s = self._start_s = 0.0  # of self._loader, since the last pass

    def start_step(self) -> None:
        if self._in_doubt:
            self.settle()
        self.active = bool(self._calls)
        self._routine, self._calls = self._calls, set()
        self._until = self._fetch_s = self._start_s = 0.0

    def is_training(self, site: Site, module: int, role: int) -> bool:
        call = self._call = hash((site.key, module))
        self.active = True
        if len(self._calls) < MAX_CALLS:
            self._calls.add(call)
        routine = call in self._routine
        self.occasional = not routine and call in self._cleared
        if role != VALIDATION:
            return routine or self.occasional
        # Pseudo-labels and adversarial examples come from the trained model in eval mode.
        feeds = routine and call in self._before_learning and self._loader == self._training_loader
        return feeds and not any(_EVALUATES.match(code.co_name) for code, _ in site.lines[-1:])

    def fetched(self, loader: int, seconds: float, starting: bool) -> None:
        if loader != self._loader:
            self._loader, self._fetch_s, self._start_s = loader, 0.0, 0.0
        self.active = True
        self._fetch_s += seconds
        self._start_s += seconds * starting

    def learned(self) -> None:
        if self._fetch_s:  # else the last loader fed an evaluation
            self._training_loader = self._loader
        if self._calls and len(self._before_learning) < MAX_CALLS:
            self._before_learning |= self._calls
        if self._in_doubt:
            self._clear()

    def backward_is_next(self) -> None:
        """It may start a step, as that of a second training loop does, after its own passes."""
        if self._in_doubt and self._with_gradients:
            self._clear()

    def _clear(self) -> None:
        if len(self._cleared) < MAX_CALLS:
            self._cleared |= self._doubted
        self._in_doubt = None
        self._log.sums[EVALUATION] = self._log.sums[EVALUATION_CALLS] = 0.0
        self._until = 0.0

    def settle(self) -> None:
        """The step's passes so far were evaluation."""
        if self._in_doubt:
            (began, site), self._in_doubt = self._in_doubt, None
            self._journal.event("evaluation", began, 0.0, site)

    def begin_pass(self, site: Site, role: int, now: float) -> None:
        sums = self._log.sums
        if not sums[EVALUATION_CALLS]:
            self._in_doubt, self._doubted = (now, site), set()
            self._with_gradients = role == LEARNING
        if role == VALIDATION or (role == INFERENCE and not sums[OPTIMIZER]):
            self.settle()
        elif len(self._doubted) < MAX_CALLS:
            self._doubted.add(self._call)
        sums[EVALUATION_CALLS] += 1
        fetch_s = 0.0
        if self._loader != self._training_loader:  # its loading is not the training loader's
            fetch_s = min(self._fetch_s, sums[DATA])
            sums[DATA] -= fetch_s
            sums[LOADER_START] = max(sums[LOADER_START] - self._start_s, 0.0)
        self._fetch_s = self._start_s = 0.0
        self._began = now - fetch_s

    def end_pass(self, now: float) -> None:
        # The metrics between two passes are evaluation too, as is all that one loop does.
        follows = self._began - self._until < MAX_GAP_S + 2 * (now - self._began)
        follows |= self.evaluating and self._call == self._previous_call
        self._previous_call = self._call
        self._log.sums[EVALUATION] += now - (self._until if follows else self._began)
        self._until = now

    @property
    def evaluating(self) -> bool:
        return bool(self._until)
