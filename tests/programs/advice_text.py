"""A program that follows advice gets the fix's own words as its second argument."""

import ast
import re
import sys

ADVICE = sys.argv[2] if len(sys.argv) > 2 else ""
_ARGUMENT = re.compile(r'(\w+)=(True|False|\d+|"[^"]*"|\{[^}]*\})')


def arguments(**defaults):
    """The keyword arguments that the advice spells out, over these."""
    return defaults | {name: ast.literal_eval(value) for name, value in _ARGUMENT.findall(ADVICE)}


def quoted(pattern):
    """The code in the advice that fits this pattern."""
    return re.search(pattern, ADVICE).group()
