"""Sets of ranks as a sentence names them."""

from collections.abc import Iterable
from itertools import groupby

MAX_NAMED = 6


def name_ranks(ranks: Iterable[int]) -> str:
    """`rank 3`, `ranks 0 and 1`, `ranks 2-127`."""
    ordered = sorted(set(ranks))
    spans = [
        [rank for _, rank in pairs]
        for _, pairs in groupby(enumerate(ordered), key=lambda pair: pair[1] - pair[0])
    ]
    parts = [
        part
        for span in spans
        for part in ([f"{span[0]}-{span[-1]}"] if len(span) > 2 else map(str, span))
    ]
    if len(parts) > MAX_NAMED:
        return f"{len(ordered)} ranks ({', '.join(parts[:MAX_NAMED])}, ...)"
    listed = " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))
    return f"ranks {listed}" if len(ordered) > 1 else f"rank {listed}"


def upper_first(text: str) -> str:
    return text[:1].upper() + text[1:]
