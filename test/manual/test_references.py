"""What the manual points at exists: pages, headings, files, settings and functions."""

import functools
import re
import runpy

import pytest

from .pages import PAGES, ROOT, prose

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """Of those that stay in the tree, the file and the heading."""
    for target in re.findall(r"\]\(([^)]*)\)", prose(page)):
        if not target.startswith("https://"):
            name, _, anchor = target.partition("#")
            yield (page.parent / name).resolve() if name else page, anchor


@functools.cache
def words_of_the_source():
    folders = ("src", "tools", "bindings/python")
    files = [path for folder in folders for path in (ROOT / folder).rglob("*.*") if path.is_file()]
    return set(re.findall(r"\w+", "".join(path.read_text(errors="replace") for path in files)))


@each_page
def test_links_lead_somewhere(page):
    broken = [
        f"{path}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


def test_every_page_can_be_found():
    assert set(PAGES[1:]) <= {path for page in PAGES for path, _ in links(page) if path != page}


@each_page
def test_files_that_are_named_exist(page):
    folders = r"src|docs|test|tools|scripts|bindings|examples|\.ci"
    names = re.findall(rf"`((?:{folders})/[\w./-]*)[` ]", prose(page))
    assert [name for name in names if not (ROOT / name).exists()] == []


@each_page
def test_settings_and_functions_that_are_named_exist(page):
    known = words_of_the_source()
    settings = re.findall(r"\bUCX_(?!NAME\b|KEY_NAME\b)([A-Z_]*[A-Z])\b", page.read_text())
    registry = (ROOT / "docs/settings.md").read_text()
    unknown = [name for name in settings if f"UCX_{name}" not in registry]
    symbols = re.findall(r"\b(?:ucpx?|UCP|ucs|UCS|UCXPY)_\w+", prose(page))
    assert unknown + [symbol for symbol in symbols if symbol not in known] == []


def test_the_settings_page_is_current():
    generator = runpy.run_path(ROOT / "scripts/settings_page.py")
    if not generator["UCX_INFO"].exists():
        pytest.skip("nothing is built in build/release")
    assert generator["PAGE"].read_text() == generator["current_page"](), (
        "run scripts/settings_page.py"
    )
