"""Every link between the project's pages leads somewhere."""

import re

from conftest import ROOT

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


def dead_links(page, text):
    for link in re.findall(r"\]\((?!\w+:)([^)]+)\)", text):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield link


def test_no_link_is_dead():
    assert [(p.name, link) for p in PAGES for link in dead_links(p, p.read_text())] == []
    assert (
        len(list(dead_links(ROOT / "README.md", "[a](absent.md) [b](#absent) [c](LICENSE)"))) == 2
    )
