"""Words Dynamo's reason for compiling again, without the values that it quotes.

Nothing is deleted from a reason. A new sentence is built from the parts that are known to be no
data, so a reason in a form that is unknown here gives away nothing.
"""

import re
from collections.abc import Collection
from types import CodeType

LONGEST_REASON = 2000
UNKNOWN = "a guard on a value failed"
_LEFT_OUT = "[...]"

_NAME = r"[^\W\d]\w*"
_COMPILE_ID = re.compile(r"^[\s-]*!?[\d/_-]+: ")
_KEYS = r"DispatchKeySet\((?:[A-Z]\w*(?:, )?)*\)"
_FACT = rf"(?:-?\d+|{_KEYS}|[A-Z]\w+|(?:c10|torch)[:.\w]+|requires_grad=[01])"
_MISMATCH = (
    r"(?:size|stride|rank|dtype|requires_grad|dispatch key set|device index) mismatch"
    rf"(?: at index \d+)?(?:\. expected {_FACT}(?:, actual {_FACT})?)?"
)
_TENSOR = re.compile(rf"tensor '(.*)' ({_MISMATCH})(?:$|\. Guard failed on a parameter|;|  )")
_GLOBAL_STATE = r"GLOBAL_STATE changed:(?: [a-z][a-z_\d()]*)*"
# The first that fits says what has changed.
_CHANGES = [
    (re.compile(pattern), change)
    for pattern, change in (
        (r"___check_type_id\(|expected type of |type\(", "type"),
        (r"___check_obj_id\(|\S+ is (?!None)(?!not None)|Duplicate tensor", "identity"),
        (r"(not )?___(dict|set)_contains|KeyError on|\S*(dict\.keys\(|\.keys\(\))", "keys"),
        (r"len\(|___tuple_iterator_len\(|IndexError on", "length"),
        (r"(not )?hasattr\(", "attributes"),
        (r".*\.(size\(\)|stride\(\)|storage_offset\(\)|shape\b)", "shape"),
        (r".*( [=!<>]= | [<>] | is | in )|not |(Eq|Ne)\(", "value"),
    )
]
_STRING = r"""b?(?:'(?:\\.|[^'\\])*'?|"(?:\\.|[^"\\])*"?)"""
_ROOT = re.compile(rf"\b([LG])\['({_NAME})'\]|{_STRING}|(?<![\w.])({_NAME})")
_MEMBER = re.compile(rf"\._(?:modules|parameters|buffers)\['(\w+)'\]|\.({_NAME})\b(?!\()")
_NO_VARIABLES = ("not", "KeyError", "IndexError", "on", "Duplicate", "dict", "list", "set", "math")
_FRAMEWORK_S_MEMBERS = ("training", "weight", "bias", "environ")

_SUBJECT = rf"{_NAME}(?:\.\w+)*(?:\[\d\])?(?:\[\.\.\.\])?"
_OWN_WORDING = re.compile(
    rf"tensor '{_SUBJECT}' {_MISMATCH}|{_GLOBAL_STATE}|the \w+ of (?:{_SUBJECT}|an input) changed"
)


def describe_recompile(code: CodeType, reason: str) -> str:
    guard, _, quoted_lines = _COMPILE_ID.sub("", reason[:LONGEST_REASON]).partition("  #")
    variables = {*code.co_varnames, *code.co_freevars, *code.co_cellvars}
    # `getattr` can make an attribute out of data, so only those that the source names are kept.
    members = {*code.co_names, *re.findall(r"\.(\w+)", quoted_lines.rpartition("  #")[0])}
    return f"{code.co_name}: {_describe(guard, variables, members)}"


def without_values(detail: str) -> str:
    """For an event that was read, since older recordings hold Dynamo's own words."""
    function, colon, guard = detail[:LONGEST_REASON].partition(": ")
    if not colon or _OWN_WORDING.fullmatch(guard):
        return detail
    return f"{function}: {_describe(guard, None, ())}"


def _describe(guard: str, variables: Collection[str] | None, members: Collection[str]) -> str:
    """Without `variables`, any name in a variable's place is taken for one."""
    guard = guard.partition("\n")[0].strip()
    if re.fullmatch(_GLOBAL_STATE, guard):
        return guard
    if guard.startswith(("GLOBAL_STATE", "___check_global_state")):
        return "the value of GLOBAL_STATE changed"
    if tensor := _TENSOR.match(guard):
        return f"tensor '{_subject(tensor[1], variables, members) or 'input'}' {tensor[2]}"
    outline = re.sub(_STRING, "''", guard)
    change = next((change for pattern, change in _CHANGES if pattern.match(outline)), None)
    if change is None:
        return UNKNOWN
    guard = guard.removeprefix("expected type of '")
    if guard.startswith("Duplicate tensor"):
        guard = guard.partition('["')[2]
    return f"the {change} of {_subject(guard, variables, members) or 'an input'} changed"


def _subject(text: str, variables: Collection[str] | None, members: Collection[str]) -> str | None:
    """The first variable that `text` names, as far as its path holds no key."""
    for root in _ROOT.finditer(text):
        name = root[2] or root[3]
        if root[3] and variables is None:
            if name in _NO_VARIABLES or re.match(r"\w+\(", text[root.start() :]):
                continue
        elif not name or (root[3] and name not in (variables or ())):
            continue
        at = root.end()
        while member := _MEMBER.match(text, at):
            part = member[1] or member[2]
            if not (part in members or part in _FRAMEWORK_S_MEMBERS or part.isdecimal()):
                return name + _LEFT_OUT
            name, at = f"{name}.{part}", member.end()
        if name == "args" and (position := re.match(r"\[\d\]", text[at:])):
            name, at = name + position[0], at + position.end()
        return name + _LEFT_OUT if text.startswith("[", at) else name
    return None
