"""The account of a normal step in the terminal, in Markdown and in a comparison."""

import json

import pytest

from tests.replay import store
from tests.support import stepprof


@pytest.fixture
def unpacked(tmp_path):
    def unpack(name):
        (folder := tmp_path / name).mkdir(parents=True)
        return store.unpack(name, folder)

    return unpack


def rows_of(text, heading):
    return text.partition(f"\n{heading}  ")[2].partition("\n\n")[0].splitlines()[1:]


def test_top_shows_more_or_fewer_rows(unpacked):
    run = unpacked("healthy/transformer")
    fewer, usual, more = (
        stepprof("report", run, *options).stdout for options in (["--top", 2], [], ["--top", 20])
    )
    assert len(rows_of(fewer, "Modules in a normal step")) == 2
    assert 2 < len(rows_of(usual, "A normal step")) < len(rows_of(more, "A normal step"))
    assert max(map(len, usual.splitlines())) <= 80


def test_markdown_has_the_same_tables(unpacked, tmp_path):
    stepprof("report", unpacked("modules/plain"), "-o", tmp_path / "report.md")
    text = (tmp_path / "report.md").read_text()
    assert "## A normal step" in text
    assert any(line.startswith("| blocks.\\*.attn | Layer |") for line in text.splitlines())


def test_a_comparison_names_the_modules_that_changed(unpacked):
    before, after = unpacked("steady/pairwise_loss"), unpacked("steady/pairwise_loss_fixed")
    text = stepprof("compare", before, after).stdout
    assert "Sequential.1" in text and "Module in a normal step" in text
    changes = json.loads(stepprof("compare", before, after, "--json").stdout)["changes"]
    change = next(each for each in changes if each["kind"] == "module" and each["name"][-1] == "1")
    assert change["ratio"] < 0.1
