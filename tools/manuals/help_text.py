"""Reads a program's commands and options from what its --help prints."""
import re
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

OPTION = re.compile(r"  (?:-(\w), )?--([\w-]+)(?: (\S+))?(?: +(.*))?")
COMMAND = re.compile(r"  ([a-z][\w-]*) +(\S.*)")


@dataclass
class Option:
    group: str
    letter: str
    name: str
    value: str  # what the help calls it; empty for a flag
    help: str

    @property
    def spellings(self) -> list[str]:
        return [f"-{self.letter}"] * bool(self.letter) + [f"--{self.name}"]

    @property
    def choices(self) -> list[str]:
        """The words that the value may be, as in text|json or OFFSET|start|end."""
        return [word for word in self.value.split("|") if re.fullmatch("[a-z]+", word)]

    @property
    def takes_path(self) -> bool:
        return bool({"FILE", "DIR"} & set(self.value.split("|")))


@dataclass
class Command:
    words: list[str]  # the program's name first
    summary: str
    usages: list[str] = field(default_factory=list)
    about: list[str] = field(default_factory=list)  # paragraphs
    options: list[Option] = field(default_factory=list)
    examples: list[str] = field(default_factory=list)
    commands: list["Command"] = field(default_factory=list)

    def family(self) -> list["Command"]:
        """Itself and all below it."""
        return [self] + [each for command in self.commands for each in command.family()]


def read_options(group: str, lines: list[str]) -> list[Option]:
    options: list[Option] = []
    for line in lines:
        if match := OPTION.fullmatch(line.rstrip()):
            options.append(Option(group, *match.groups("")))
        else:
            options[-1].help = f"{options[-1].help} {line.strip()}".strip()
    return options


def read_command(program: Path, words: list[str], summary: str = "") -> Command:
    text = subprocess.run([program, *words, "--help"], check=True, capture_output=True,
                          text=True).stdout
    usage, *paragraphs = text.rstrip().split("\n\n")
    command = Command([program.name, *words], summary)
    command.usages = [line.strip() for line in usage.removeprefix("Usage:").splitlines()]
    for paragraph in paragraphs:
        heading, *lines = paragraph.splitlines()
        is_list = heading.endswith(":") and bool(lines)
        if is_list and heading.startswith("Example"):
            command.examples += [line.strip() for line in lines]
        elif is_list and OPTION.fullmatch(lines[0].rstrip()):
            command.options += read_options(heading[:-1], lines)
        elif is_list and "command" in heading.lower():
            command.commands += [read_command(program, [*words, match[1]], match[2])
                                 for match in map(COMMAND.fullmatch, lines) if match]
        else:
            command.about.append(paragraph)
    return command
