"""The README, the tutorial and the recipes, followed as their reader would."""

import contextlib
import re
from pathlib import Path

import pytest
from effect_servers import SmtpServer
from processes import BUILD, sanitized
from transcripts import Terminal

ROOT = Path(__file__).resolve().parents[2]
RECIPES = sorted(ROOT.glob("docs/recipes/*.md"))
TUTORIAL = ROOT / "docs/tutorial.md"


def test_the_readme(processes):
    Terminal(processes).follow(ROOT / "README.md")


@pytest.mark.skipif(sanitized(), reason="a plain cc cannot link a sanitized library")
def test_the_tutorial_with_an_installed_busker(processes, tmp_path_factory):
    prefix = tmp_path_factory.mktemp("prefix")
    installed = processes.run("cmake", "--install", BUILD, "--prefix", prefix)
    assert installed.status == 0, installed
    modules = next(prefix.rglob("busker.pc")).parent
    Terminal(processes, [prefix / "bin"], PKG_CONFIG_PATH=str(modules),
             LD_LIBRARY_PATH=str(modules.parent)).follow(TUTORIAL)


@pytest.mark.parametrize("page", RECIPES, ids=lambda page: page.stem)
def test_a_recipe(processes, page):
    terminal = Terminal(processes, [BUILD / "bin", BUILD / "examples"],
                        EXAMPLES=str(ROOT / "examples"))
    with contextlib.closing(SmtpServer()) as mail:
        terminal.add_service("order_service", f"--smtp {mail.url}")
        terminal.follow(page)


def lines_of(code):
    return "\n" + "".join(f"{line.strip()}\n" for line in code.splitlines())


@pytest.mark.parametrize("page", [ROOT / "README.md", TUTORIAL, *RECIPES],
                         ids=lambda page: page.stem)
def test_the_code_on_a_page_is_from_an_example_that_it_links_to(page):
    text = page.read_text()
    sources = [lines_of((page.parent / target).read_text())
               for target in re.findall(r"\]\(([./]*examples/[\w/]+\.(?:c|ini|sh))\)", text)]
    blocks = re.findall(r"^```(?:c|ini|bash)\n(.*?)^```", text, re.S | re.M)
    assert blocks
    assert [block for block in blocks if not any(lines_of(block) in each for each in sources)] == []
