"""The page's account of a normal step, and its tree of modules."""

import pytest

from stepprof import analyze
from stepprof.render.html import to_html
from tests.replay import store
from tests.views.pages import find_text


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


def test_the_workers_lines_are_shown_with_their_source(page_of):
    table = page_of("steady/worker_computes").get_by_label("The workers' time by line")
    assert "400_000" in table.locator("tr").first.inner_text()
