import re
from collections import Counter

import pytest

from tests.support import ROOT

MANUAL = sorted((ROOT / "docs").glob("*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), *MANUAL]


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors_of(page):
    """The anchors that GitHub gives the headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    counts = Counter(re.sub(r"[^\w\- ]", "", each.lower()).replace(" ", "-") for each in headings)
    return {f"{name}-{n}" if n else name for name, count in counts.items() for n in range(count)}


def leads_somewhere(link, start):
    file, _, anchor = link.partition("#")
    target = start.parent / file if file else start
    return target.exists() and (not anchor or anchor in anchors_of(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose_of(page))
    assert [link for link in links if not leads_somewhere(link, page)] == []


def test_the_readme_links_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in MANUAL if f"(docs/{page.name}" not in readme] == []


def test_the_pages_that_code_names_exist():
    folders = ("stepprof", "tests", "examples", "benchmarks", "models")
    named = {
        link
        for folder in folders
        for file in (ROOT / folder).rglob("*.py")
        for link in re.findall(r"docs/[\w-]+\.md(?:#[\w-]+)?", file.read_text(errors="replace"))
    }
    assert named
    assert [link for link in named if not leads_somewhere(link, ROOT / "README.md")] == []
