"""Tells from a test's code, and from the helpers that it names, whether it starts a process."""

import functools
import inspect
from types import CodeType

STARTERS = {"subprocess", "multiprocessing", "fork", "sync_playwright"}


@functools.cache
def starts_process(function):
    """It follows names into the tests' own modules, and never into the product or a library."""
    waiting, seen = [function], set()
    while waiting:
        value = waiting.pop()
        if id(value) in seen:
            continue
        seen.add(id(value))
        if inspect.isclass(value):
            waiting += filter(_is_test_code, vars(value).values())
        elif inspect.isfunction(value := inspect.unwrap(value)):
            names = _names_in(value.__code__)
            if names & STARTERS:
                return True
            waiting += _named_values(value.__globals__, names)
    return False


def _names_in(code):
    inner = (_names_in(each) for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*inner)


def _named_values(namespace, names):
    """A name may be a global, or an attribute of a helper module that is a global."""
    values = [namespace[name] for name in names & namespace.keys()]
    helpers = [vars(each) for each in values if inspect.ismodule(each) and _is_test_code(each)]
    values += [helper[name] for helper in helpers for name in names & helper.keys()]
    return filter(_is_test_code, values)


def _is_test_code(value):
    home = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None)
    return isinstance(home, str) and home.startswith("tests.")
