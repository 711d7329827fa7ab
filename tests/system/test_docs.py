"""The manual's links, the tests behind its promises, and its index of functions."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = sorted(page for pattern in ["*.md", "docs/**/*.md", "examples/*.md", "bindings/*/*.md",
                                    "tests/*.md", "tests/*/*.md"] for page in ROOT.glob(pattern))


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.S | re.M)


def links(page):
    """The text, file and anchor of each relative link or image."""
    for text, target in re.findall(r"\[([^][]*)\]\(([^)\s]+)\)", prose(page)):
        if not re.match(r"\w+:", target):
            path, _, anchor = target.partition("#")
            yield text, (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    """As GitHub makes them from the headings."""
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
            for heading in re.findall(r"^#+ (.*)", prose(page), re.M)}


def cases_in(file):
    """Of a cmocka program, only the functions that its main lists."""
    source = file.read_text()
    if file.suffix == ".py":
        return set(re.findall(r"^def test_(\w+)\(", source, re.M))
    defined = re.findall(r"^static void (\w+)\(void \*\*", source, re.M)
    return set(defined) & set(re.findall(r"\w+", source.partition("int main(")[2]))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    broken = {f"{file}#{anchor}" for _, file, anchor in links(page)
              if not file.exists() or anchor and anchor not in anchors(file)}
    assert broken == set()


def test_the_readme_lists_every_page():
    listed = {file for _, file, _ in links(ROOT / "README.md")}
    assert set(ROOT.glob("docs/**/*.md")) - listed == set()


def sections(page):
    """The text under each second-level heading."""
    return dict(re.findall(r"^## (.*?)\n(.*?)(?=^## |\Z)", prose(page), re.S | re.M))


def test_every_promise_has_a_test():
    promised = [(heading, name)
                for heading, text in sections(ROOT / "docs/reference/guarantees.md").items()
                for name in re.findall(r"^- (?:\*\*(.*?)\.\*\*)?",
                                       text.partition("Where they end:")[0], re.M)]
    tested = [(heading, name)
              for heading, text in sections(ROOT / "tests/README.md").items()
              for name in re.findall(r"^\| (.*?) \| \[.*\]\(.*\.(?:c|py)\)", text, re.M)]
    assert promised
    assert sorted(promised) == sorted(set(tested))


def test_the_tests_behind_the_promises_exist():
    named = [(file, text.replace(" ", "_"))
             for text, file, _ in links(ROOT / "tests/README.md") if file.suffix != ".md"]
    assert named
    assert [f"{file.name}: {name}" for file, name in named if name not in cases_in(file)] == []


def declared_in(header):
    """Its functions, and its macros that take arguments. A name that ends in "_" is private."""
    source = header.read_text()
    names = re.findall(r"^(?:(?:BSK_API|static inline)\s[^(;]*?|#define )(\w+)\(", source, re.M)
    names += re.findall(r"^BSK_API \w+ (\w+);", source, re.M)  # by a typedef of its signature
    return {name for name in names if not name.endswith("_")} - {"BSK_PRINTF"}


def test_the_index_has_a_line_for_each_function_under_its_header():
    index = (ROOT / "docs/reference/functions.md").read_text()
    listed = {(header, name)
              for header, table in re.findall(r"^### \[(.*?)\](.*?)(?=^#|\Z)", index, re.S | re.M)
              for names in re.findall(r"^\| (`.*?`) \| \w", table, re.M)
              for name in re.findall(r"\w+", names)}
    declared = {(header.name, name) for header in ROOT.glob("include/busker/*.h")
                for name in declared_in(header)}
    assert ("actor.h", "bsk_spawn") in declared
    assert listed == declared
