"""Sorts the tables and plots of a report's sections into the cards of the page."""

from typing import NamedTuple

from stepprof.analysis.report import Report
from stepprof.analysis.sections.plot import Plot, StepPlot
from stepprof.analysis.sections.section import Room, Size
from stepprof.analysis.sections.table import Form, Table, in_reading_order


class Cards(NamedTuple):
    breakdowns: list[list[Table]]  # Those of one section share a card, under the step times.
    lists: list[Table]  # Each has a card, under the plots.
    folded_lists: dict[str, list[Table]]  # These come last, in one card for each heading.
    plots: list[Plot]  # Each has a card. Those on the axis of steps come first, and zoom together.


def sort_into_cards(report: Report) -> Cards:
    cards, lists = Cards([], [], {}, []), list[Table]()
    for section in report.sections:
        tables = section.lay_out(Room(Size.PAGE, report.top))
        if breakdowns := [table for table in tables if table.form is not Form.LIST]:
            cards.breakdowns.append(in_reading_order(breakdowns))
        lists += [table for table in tables if table.form is Form.LIST]
        plots = () if section.plots is None else section.plots()
        cards.plots.extend(plot for plot in plots if not plot.is_empty)
    cards.plots.sort(key=lambda plot: not isinstance(plot, StepPlot))
    for table in in_reading_order(lists):
        if table.folded_under:
            cards.folded_lists.setdefault(table.folded_under, []).append(table)
        else:
            cards.lists.append(table)
    return cards
