"""Fits text to a terminal's width, so that the terminal itself never has to wrap a line."""

import re

from rich.cells import cell_len, chop_cells
from rich.text import Text

from stepprof.render.phrases import plain

# The number of a finding is no sentence.
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!^\d\.)(?<!^\d\d\.) +(?=[A-Z`\d])")
# A label such as "Fix:" is no clause, and nor is a dictionary's key.
_CLAUSE_END = re.compile(r'(?<=[,;:])(?<!^\w{3}:)(?<!":) +')
# A figure stays with its unit, and a key with its value.
_WORD_END = re.compile(r"(?<!\":) +(?! |(?:[µm]?s|[kMG]i?B|B)\b)")


def flow(text: str, width: int, style: str = "", indent: int = 0) -> list[Text]:
    """Lines end with sentences. A long one is broken at a comma, if that costs no further line."""
    room, lines = max(width - indent, 2), list[str]()
    for sentence in _SENTENCE_END.split(plain(text).strip()):
        if lines and cell_len(joined := f"{lines[-1]} {sentence}") <= room:
            lines[-1] = joined
        else:
            at_clauses = _pack(sentence, room, (_CLAUSE_END, _WORD_END))
            at_words = _pack(sentence, room, (_WORD_END,))
            lines += at_clauses if len(at_clauses) <= len(at_words) else at_words
    return [Text(" " * indent + line, style) for line in lines]


def _pack(text: str, room: int, ends: tuple[re.Pattern[str], ...]) -> list[str]:
    """Break at the first kind of end, and at the later kinds only inside what is still too long."""
    if cell_len(text) <= room:
        return [text]
    if not ends:
        return chop_cells(text, room)
    lines: list[str] = []
    for piece in ends[0].split(text):
        if lines and cell_len(joined := f"{lines[-1]} {piece}") <= room:
            lines[-1] = joined
        else:
            lines += _pack(piece, room, ends[1:])
    return lines


def clip(line: Text, width: int) -> Text:
    line = line.copy()
    line.truncate(max(width, 1), overflow="ellipsis")
    return line


def keep_first(lines: list[Text], count: int, width: int) -> list[Text]:
    """The last line that is kept shows that more follows."""
    if len(lines) <= count:
        return lines
    return [*lines[: count - 1], clip(lines[count - 1] + " …", width)]


def keep_end(name: str, width: int) -> str:
    """The end of a path or of a dotted name says the most."""
    if cell_len(name) <= width:
        return name
    name = name[-width:]
    while name and cell_len(name) >= width:
        name = name[1:]
    return "…" + name
