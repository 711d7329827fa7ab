"""The list of pages, and the tests that the page of guarantees names."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.S | re.M)


def links(page):
    """The text, file and anchor of each relative link or image."""
    for text, target in re.findall(r"\[([^][]*)\]\(([^)\s]+)\)", prose(page)):
        if not re.match(r"\w+:", target):
            path, _, anchor = target.partition("#")
            yield text, (page.parent / path).resolve() if path else page, anchor


def cases_in(file):
    """Of a cmocka program, only the functions that its main lists."""
    source = file.read_text()
    if file.suffix == ".py":
        return set(re.findall(r"^def test_(\w+)\(", source, re.M))
    defined = re.findall(r"^static void (\w+)\(void \*\*", source, re.M)
    return set(defined) & set(re.findall(r"\w+", source.partition("int main(")[2]))


def test_the_readme_lists_every_page():
    listed = {file for _, file, _ in links(ROOT / "README.md")}
    assert set(ROOT.glob("docs/*.md")) - listed == set()


def test_the_guarantees_name_tests_that_exist():
    named = [(file, text.replace(" ", "_")) for text, file, _ in links(ROOT / "docs/guarantees.md")
             if ROOT / "tests" in file.parents]
    assert named
    assert [f"{file.name}: {name}" for file, name in named if name not in cases_in(file)] == []
