"""Numbers the calls that the hooks see, and writes each one down once."""

from types import FrameType

from stepprof.capture.core.journal import Journal
from stepprof.capture.core.stacks.code_copies import forget_with
from stepprof.capture.core.stacks.sites import MAX_SITES, Site, Sites
from stepprof.capture.core.stacks.thread_stacks import read_own_stack
from stepprof.steps.calls import Call

NEVER = -2


class LiveCall(Call):
    __slots__ = ("frames", "is_routine", "last_step", "number", "precedes_gap", "site", "watchers")

    number: int
    site: Site  # Its place is made of the ids of this site's code.
    frames: tuple[tuple[int, int], ...]  # Each one's code's id and its offset, innermost first.
    watchers: object
    last_step: int  # The index of the last step that made it.
    is_routine: bool  # The step before that one made it too.
    precedes_gap: bool  # A pause or a new step followed it last time.


class LiveCalls:
    def __init__(self, journal: Journal, sites: Sites) -> None:
        self._journal, self._sites = journal, sites
        self._known: dict[tuple[object, ...], LiveCall] = {}

    def at(
        self, frame: FrameType | None, kind: int, owner: int, role: int, label: type | str | None
    ) -> LiveCall:
        """`label` is the owner's class, or the call's name."""
        # A class can hold a whole model, so it is not kept. A later one may get the same id.
        parts: list[object] = [kind, owner, role, label]
        if isinstance(label, type):
            parts[-1] = id(label), label.__name__
        walker = frame
        while walker is not None:  # Line numbers are slow to work out, and offsets are not.
            parts += id(walker.f_code), walker.f_lasti
            walker = walker.f_back
        key = tuple(parts)
        return self._known.get(key) or self._add(key, frame, kind, owner, role, label)

    def owners(self, kind: int) -> set[int]:
        """Of all the calls of this kind so far."""
        return {call.owner for call in list(self._known.values()) if call.kind == kind}

    def _add(
        self,
        key: tuple[object, ...],
        frame: FrameType | None,
        kind: int,
        owner: int,
        role: int,
        label: type | str | None,
    ) -> LiveCall:
        if len(self._known) >= MAX_SITES:
            self._known.clear()
        site = self._sites.at(frame)
        names = (label,) if isinstance(label, str) else class_names(label)
        call = LiveCall(kind, site.place(), owner, role, site.offset, names)
        call.last_step, call.is_routine, call.precedes_gap = NEVER, False, True
        stack = read_own_stack(frame)
        call.frames = tuple((id(code), offset) for code, offset, _ in stack)
        call.site, call.watchers = site, forget_with([each[0] for each in stack], self._known, key)
        call.number = self._journal.call_number(call, site)
        self._known[key] = call
        return call


def class_names(kind: type | None) -> tuple[str, ...]:
    classes = kind.__mro__[:-1] if kind is not None else ()
    return tuple(f"{each.__module__}.{each.__qualname__}" for each in classes)
