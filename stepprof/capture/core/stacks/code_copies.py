"""Lets capture remember a function's code without keeping it alive.

Dynamo hangs its graphs on code objects, and frees them with those. The graphs hold tensors.
"""

import weakref
from collections.abc import Hashable, Iterable
from functools import partial
from types import CodeType
from typing import Any

_copies: dict[int, tuple[CodeType, object]] = {}  # By the original's id.


def inert_copy(code: CodeType) -> CodeType:
    """It has the names and lines, and cannot be run. One code object always gives the same copy."""
    known = _copies.get(id(code))
    if known is None:
        entry = code.replace(co_consts=()), forget_with([code], _copies, id(code))
        known = _copies.setdefault(id(code), entry)
    return known[0]


def forget_with(codes: Iterable[CodeType], cache: dict[Any, Any], key: Hashable) -> object:
    """Drop a key that is made of these objects' ids when one of them dies, and its id is free.

    Keep the result with the entry. The callback runs no Python, whose errors would be dropped.
    """
    forget = partial(cache.pop, key)
    return [weakref.ref(code, forget) for code in codes]
