"""Steps that the user marks or names: `prof.step()` and `--step-on`."""

from stepprof.steps.calls import BACKWARD, COMPILED, FETCH, FORWARD, PHASE, UPDATE, Call, Place
from stepprof.steps.rule import Rule
from stepprof.steps.starts import Starts

IDLE, CALLED_MODEL, LEARNED = range(3)
EMPTY_SHARE = 0.1
_ACTIVITIES = {FORWARD: CALLED_MODEL, COMPILED: CALLED_MODEL, BACKWARD: LEARNED, UPDATE: LEARNED}
_KINDS = {"data": (FETCH,), "forward": (FORWARD, COMPILED), "backward": (BACKWARD,)}
PHASE_NAMES = (*_KINDS, "optimizer")


class AnnouncedRule(Rule):
    """A trainer or a profiler says where each step starts."""

    learns = True


class BoundaryRule(Rule):
    """N boundaries make N steps, whether the call stands at the loop's top or at its end."""

    def __init__(self, starts: Starts, description: str, activity: int) -> None:
        super().__init__(starts, description)
        self._first: tuple[int, float] | None = None
        self._activity = activity
        self._is_decided = False

    def hear(self, call: Call, time: float) -> bool:
        self._activity = max(self._activity, _ACTIVITIES.get(call.kind, IDLE))
        return super().hear(call, time)

    def cross(self, place: Place, time: float) -> None:
        start = self.starts.current
        if not self._is_decided and start is not None:
            activity, seconds, self._activity = self._activity, time - start, IDLE
            if self._first is None:
                self._first = activity, seconds
            else:
                self._is_decided = True
                first_activity, first_s = self._first
                if first_activity < activity or (not activity and first_s < EMPTY_SHARE * seconds):
                    self.starts.drop_before(start)  # The call stands at the top of the loop.
                    self.complete, self.anchor = True, place
        self.starts.add(time)


class NamedRule(Rule):
    """A step starts at each call that the name fits."""

    def __init__(self, starts: Starts, name: str, kinds_only: bool) -> None:
        super().__init__(starts, describe_step_on(name))
        self._name, self._kinds_only = name, kinds_only
        self._in_function: tuple[Call, int] | None = (
            None  # The last call, and the function's frame.
        )
        self._seen_in_function: set[Call] = set()
        self.first_call: float | None = None

    def hear(self, call: Call, time: float) -> bool:
        super().hear(call, time)
        if self.first_call is None:
            self.first_call = time
        if self._name in _KINDS or self._kinds_only:
            opens = call.kind in _KINDS.get(self._name, ())
        else:
            opens = self._enters_function(call) or self._is_owner(call)
        if opens:
            self.starts.add(time, self.anchor)
            self.complete, self.anchor = True, call.place
        return opens

    def _is_owner(self, call: Call) -> bool:
        if call.kind == PHASE:
            return call.name == self._name
        return call.kind == FORWARD and is_class_named(call.names, self._name)

    def _enters_function(self, call: Call) -> bool:
        """A function's calls are not recorded, but the stacks of what it calls show them."""
        depth, previous = _depth_of(call.place, self._name), self._in_function
        self._in_function = None if depth is None else (call, depth)
        if depth is None:
            return False
        place, caller = call.place, slice(2 * depth)
        if previous is None or previous[1] != depth:
            enters = True
        else:
            before = previous[0].place
            inner = {
                loop for loop, at in zip(place.loops, place.depths, strict=True) if at >= depth
            }
            came_round = call in self._seen_in_function or place.compare(before) < 0
            enters = place.path[caller] != before.path[caller] or (
                came_round and inner.isdisjoint(before.loops)
            )
        if enters:
            self._seen_in_function.clear()
        self._seen_in_function.add(call)
        return enters


def describe_step_on(name: str) -> str:
    return f"calls of {name} (--step-on)"


def dotted(name: str) -> str:
    return name.removesuffix(".forward").replace(":", ".")


def is_class_named(classes: tuple[str, ...], name: str) -> bool:
    target = f".{dotted(name)}"
    return any(f".{each}".endswith(target) for each in classes)


def is_update_named(call: Call, name: str) -> bool:
    return name == "optimizer" or is_class_named(call.names, name.removesuffix(".step"))


def _depth_of(place: Place, name: str) -> int | None:
    """A stack holds no class names, so only a file's name can narrow the function down."""
    *qualifiers, function = dotted(name).split(".")
    depths = [at for at, (_, each) in enumerate(place.functions) if each == function]
    ends = tuple(f"/{each}{end}" for each in qualifiers[-1:] for end in (".py", "/__init__.py"))
    in_file = [at for at in depths if f"/{place.functions[at][0]}".endswith(ends)]
    return next(iter(in_file or depths), None)
