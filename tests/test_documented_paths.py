"""Every relative link, anchor, backquoted path and backquoted module in the docs exists."""

import pkgutil
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "src" / "foveal"
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
STARTS = {"src", "tests", "docs", "benchmarks", "examples", ".ci"}

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def prose_of(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text("utf-8"), flags=re.M | re.S)


def anchors_of(page):
    headings = re.findall(r"^#+ (.+)$", prose_of(page), re.M)
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


def link_works(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors_of(target))


def is_repository_path(word):
    """Whether it starts at the root, or is that of a module in some folder of the package."""
    is_path = re.fullmatch(r"[\w.*-]+/[\w./*-]*", word)
    return is_path and (word.split("/")[0] in STARTS or word.endswith(".py"))


def path_exists(word):
    return any(ROOT.glob(word)) or any(PACKAGE.parent.rglob(word))


@every_page
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!\w+:)([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose_of(page)))
    assert [link for link in links if not link_works(page, link)] == []


@every_page
def test_backquoted_paths_exist(page):
    words = " ".join(re.findall(r"`([^`]+)`", prose_of(page))).split()
    assert [word for word in words if is_repository_path(word) and not path_exists(word)] == []


@every_page
def test_backquoted_modules_exist(page):
    # With only one dot, it may be a group of entry points or a logger.
    for name in re.findall(r"`(foveal(?:\.\w+){2,})`", prose_of(page)):
        assert pkgutil.resolve_name(name)
