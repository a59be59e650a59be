"""The page's account of a normal step, and its tree of modules."""

import pytest

from stepprof import analyze
from stepprof.render.html import to_html
from tests.replay import store
from tests.views.pages import find_text, painted


@pytest.fixture
def page_of(show, tmp_path):
    def page_of(name, on="desktop"):
        (tmp_path / "run").mkdir()
        return show(to_html(analyze(store.unpack(name, tmp_path / "run"))), on)

    return page_of


def test_the_tree_opens_and_closes(page_of):
    tree = page_of("modules/plain").locator("#modules")
    layer = tree.get_by_text("blocks.*.attn")
    assert layer.is_visible()
    tree.locator("summary", has_text="Block × 2").click()
    assert not layer.is_visible()
    assert tree.get_by_text("shared").is_visible()


def test_a_phone_shows_the_devices_columns_too(page_of):
    page = page_of("cuda/modules", on="phone")
    assert {each["shows"] for each in find_text(page, "#modules", "24.0 ms")} == {True}
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_the_tree_and_its_headings_fit_360_pixels(page_of):
    page = page_of("cuda/modules", on="phone")
    page.set_viewport_size({"width": 360, "height": 800})
    page.evaluate("document.querySelectorAll('details').forEach((each) => (each.open = true))")
    rows = page.evaluate(
        """[...document.querySelectorAll("#modules .times")].map((row) =>
            [...row.children].filter((cell) => cell.textContent).map((cell) => {
                const range = new Range();
                range.selectNodeContents(cell);
                const { left, right } = range.getBoundingClientRect();
                return [left, right];
            }).flat())"""
    )
    card = page.locator("#modules").bounding_box()
    assert len(rows[0]) == 8 and len(rows) > 10
    for edges in filter(None, rows):
        assert card["x"] <= edges[0] and edges[-1] <= card["x"] + card["width"] + 1
        assert all(left - right >= 6 for right, left in zip(edges[1::2], edges[2::2], strict=False))


def test_a_folded_row_opens_to_its_members(page_of):
    tree = page_of("modules/plain").locator("#modules")
    member = tree.get_by_text("blocks.1.attn")
    assert not member.is_visible()
    tree.locator("summary", has_text="blocks.*.attn").click()
    assert member.is_visible()


def test_every_table_has_headings(page_of):
    page = page_of("steady/worker_computes")
    headings = page.evaluate(
        """[...document.querySelectorAll(".listing table")].map((table) =>
            [...table.querySelectorAll("th")].map((each) => each.textContent))"""
    )
    assert len(headings) >= 3 and all(each and all(each) for each in headings)


def test_a_finding_for_every_step_has_a_flame_graph_with_its_line_in_red(page_of):
    page = page_of("steady/python_in_forward")
    assert page.locator("#flame-choice option").first.inner_text().startswith("1. Every step")
    red = page.locator(".flame button[style*='--extra: 100%']").all_inner_texts()
    assert red and all("<band>" in text for text in red)


def test_the_bar_of_a_traced_step_is_clipped_and_marked(page_of):
    page = page_of("steady/python_in_forward")
    top = page.evaluate("plots[1].scales.y.max")
    assert top < 0.05
    assert painted(page, "#phase-plot", 6, 1.02 * top, "text")
    assert not painted(page, "#phase-plot", 8, 1.02 * top, "text")


@pytest.mark.parametrize("times", [[0.1, 0.1001], [1.0, 1.001, 1.002], [0.4, 0.41] * 3])
def test_a_short_axis_has_distinct_ticks(show, times):
    page = show(to_html(analyze(times)))
    for _ in ("linear", "logarithmic"):
        page.evaluate("new Promise(requestAnimationFrame)")
        for labels in page.evaluate("plots.flatMap((plot) => plot.axes.map((a) => a._values))"):
            assert len(set(labels)) == len(labels) >= 2
        page.click("#log")


def test_the_workers_lines_are_shown_with_their_source(page_of):
    table = page_of("steady/worker_computes").get_by_label("The workers' time by line")
    assert "400_000" in table.locator("tbody tr").first.inner_text()
