"""How unlikely a pattern of beats is if slow steps fall at random. Scores are -log(p)."""

from math import lgamma, log


def log_choose(count: float, chosen: float) -> float:
    return lgamma(count + 1) - lgamma(chosen + 1) - lgamma(count - chosen + 1)


def score_hits(hits: int, beats: int, width: float, events: int, cells: int) -> float:
    """`events` fall on `cells`, and `hits` of `beats` windows, each `width` cells wide, get one.

    Both a count of the ways and Chernoff's bound overstate p. The first is tight for few events
    and the second for many.
    """
    chance = 1 - (1 - events / max(cells, events + 1)) ** width
    rate = hits / beats
    if rate <= chance or cells <= events:
        return 0.0
    ways = log_choose(beats, hits) + hits * log(width) + log_choose(cells - hits, events - hits)
    chernoff = hits * log(rate / chance)
    if hits < beats:
        chernoff += (beats - hits) * log((1 - rate) / (1 - chance))
    return max(log_choose(cells, events) - ways, chernoff)


def search_cost(hits: int, beats: int, width: float, events: int, length: float) -> float:
    """The log of how many patterns as good as this one a search could have come upon."""
    grids = max((length / width) ** 2 / ((beats - 1) * beats * (beats + 1)), 1.0)
    flaws = (beats - hits) + (events - hits)
    return log(grids * (1 + 3 * flaws) * (1 if width == 1 else 30))
