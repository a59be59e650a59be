"""What a span is an instance of: one kind of call, made from one place, on one object."""

from collections.abc import Iterable, Sequence

# The first five kinds are also the phases, in the order of `recording.model.PHASES`.
FETCH, FORWARD, BACKWARD, UPDATE, OTHER = range(5)
CLOSURE = OTHER  # The part of an update in which a trainer runs the rest of its step.
(
    PHASE,  # A block that the user has named.
    COMPILED,  # The start of a compiled function, which hides the modules that it calls.
    ITEM,  # A fetch of `prof.steps()`, which starts a step.
    BOUNDARY,  # `prof.step()`. Its value is the time at which the profile was entered.
    MARK,  # The start of the function or module that `--step-on` names.
    LEAVE,  # The marked loop or function has been left.
    TRAINER,  # From here on a trainer announces the steps.
    NUMBERED,  # The start of an announced step. Its value is the step's number.
    DONE,  # The announced step has done its work.
    PAUSE,  # The running step ends, and what follows belongs to none.
) = range(5, 15)

# The role of a forward pass, as far as the module and the grad mode tell.
LEARNING, NO_PARAMETERS, INFERENCE, VALIDATION = range(4)
# The role of a fetch. FIRST is the `next()` after an `iter()`, and EXHAUSTED one that raised.
NEXT, ITER, FIRST, EXHAUSTED, SHUTDOWN = range(5)
ACCUMULATES = 1  # The role of a backward pass that adds to `.grad`.
NESTED = 1  # The role of a named phase inside another call.

Loop = int  # It identifies one `for` or `while` statement, as reached through one stack.


class Place:
    """A stack as the finder needs it. A source without stacks gives every call `Place()`."""

    __slots__ = (
        "_relation",
        "depths",
        "functions",
        "key",
        "loop_lines",
        "loops",
        "own_loops",
        "path",
    )

    def __init__(
        self,
        path: Iterable[int] = (),
        loops: Iterable[Loop] = (),
        depths: Iterable[int] = (),
        own_loops: Iterable[Loop] = (),
        loop_lines: Iterable[Sequence[int]] = (),
    ) -> None:
        self.path = tuple(path)  # For each frame from the outermost, its code's id and its line.
        self.loops = tuple(loops)  # The loops that it runs in, outermost first.
        self.depths = tuple(depths)  # The frame of each loop.
        self.own_loops = tuple(own_loops)  # Those that are in no generator, as a progress bar's is.
        self.loop_lines = tuple(loop_lines)  # Each loop's first and last line, where recorded.
        self.functions: tuple[tuple[str, str], ...] = ()  # Each frame's file and function.
        self.key = hash(self.path)
        self._relation: tuple[int | None, int, bool] = None, 0, False

    def compare(self, other: "Place") -> int:
        """-1 if this comes earlier in the source, 1 if later, and 0 if that cannot be told."""
        relation = self._relation
        return (relation if relation[0] == other.key else self._relate(other))[1]

    def shares_loop(self, other: "Place") -> bool:
        relation = self._relation
        return (relation if relation[0] == other.key else self._relate(other))[2]

    def _relate(self, other: "Place") -> tuple[int, int, bool]:
        """The answer is kept, because the place that is asked about seldom changes."""
        order = 0
        for index, (mine, theirs) in enumerate(zip(self.path, other.path, strict=False)):
            if mine != theirs:
                is_line = index % 2 == 1
                order = (-1 if mine < theirs else 1) if is_line else 0
                break
        relation = other.key, order, bool(self.loops) and self.loops[:1] == other.loops[:1]
        self._relation = relation
        return relation


class Call:
    __slots__ = ("is_heard", "kind", "names", "offset", "owner", "place", "role")

    def __init__(
        self,
        kind: int,
        place: Place,
        owner: int = 0,
        role: int = 0,
        offset: int = 0,
        names: Iterable[str] = (),
    ) -> None:
        self.kind, self.place, self.role = kind, place, role
        self.owner = owner  # Which module, optimizer or loader.
        self.offset = offset  # It tells apart the calls on one line.
        # The owner's classes, a phase's name, or for a mark the words that describe its steps.
        self.names = tuple(names)
        # Only what can begin a turn of the loop matters to the finder.
        self.is_heard = not (
            kind == CLOSURE
            or (kind == FETCH and role not in (NEXT, ITER))
            or (kind == PHASE and role == NESTED)
        )

    @property
    def name(self) -> str:
        return self.names[0] if self.names else ""
