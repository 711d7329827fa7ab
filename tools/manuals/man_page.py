"""A program's manual page, in roff."""
import re
from collections.abc import Iterator
from itertools import groupby

from help_text import Command, Option


def escape(text: str) -> str:
    for plain, roff in [("\\", r"\e"), ("-", r"\-"), ("'", r"\(aq"), ('"', r"\(dq"),
                        ("^", r"\(ha"), ("~", r"\(ti")]:
        text = text.replace(plain, roff)
    text = re.sub(r"`([^`]*)`", r"\\fB\1\\fR", text)
    return re.sub(r"^\.", r"\\&.", text, flags=re.MULTILINE)


def verbatim(lines: list[str]) -> Iterator[str]:
    yield from [".PP", ".EX", *map(escape, lines), ".EE"]


def usages(command: Command) -> Iterator[str]:
    name = " ".join(command.words)
    for usage in command.usages:
        yield from [".PP", rf"\fB{escape(name)}\fR{escape(usage.removeprefix(name))}"]


def about(command: Command) -> Iterator[str]:
    for paragraph in command.about:
        is_table = paragraph.startswith(" ") or "\n " in paragraph
        yield from verbatim(paragraph.splitlines()) if is_table else [".PP", escape(paragraph)]


def options(listed: list[Option]) -> Iterator[str]:
    for option in listed:
        names = ", ".join(rf"\fB{escape(spelling)}\fR" for spelling in option.spellings)
        value = rf" \fI{escape(option.value)}\fR" if option.value else ""
        yield from [".TP", names + value, escape(option.help)]


def subsection(program: Command, command: Command) -> Iterator[str]:
    common = [(option.name, option.help) for option in program.options if not option.value
              or option.group.startswith("Options")]
    yield f".SS {escape(' '.join(command.words[1:]))}"
    yield from usages(command)
    yield from about(command)
    yield from options([each for each in command.options if (each.name, each.help) not in common])
    yield from verbatim(command.examples)


def sections(program: Command, version: str, others: list[str]) -> Iterator[str]:
    name = escape(program.words[0])
    purpose = re.split(r"\.\s", program.about[0])[0].replace("\n", " ")
    yield from [f'.TH {name.upper()} 1 "" "Busker {version}"', ".nh", ".ad l"]
    yield from [".SH NAME", rf"{name} \- {escape(purpose[0].lower() + purpose[1:])}"]
    yield from [".SH SYNOPSIS", *usages(program), ".SH DESCRIPTION", *about(program)]
    yield ".SH OPTIONS"
    for group, listed in groupby(program.options, lambda option: option.group):
        yield from [f".SS {escape(group)}", *options(list(listed))]
    if program.commands:
        yield ".SH COMMANDS"
    for command in program.family()[1:]:
        yield from subsection(program, command)
    yield from [".SH EXAMPLES", *verbatim(program.examples)]
    yield from [".SH SEE ALSO", ", ".join(rf"\fB{escape(other)}\fR(1)" for other in others)]


def man_page(program: Command, version: str, others: list[str]) -> str:
    return "\n".join(sections(program, version, others)) + "\n"
