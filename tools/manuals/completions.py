"""A program's completion for bash and for zsh."""
import re
from collections.abc import Iterator
from shlex import quote

from help_text import Command, Option

KINDS = "topic: queue: stream:"

BASH = """\
# Completion for {name}, made from its --help.

# Describes the command in $1, and the value of its option in $2.
{function}_describe() {{
    commands='' options='' valued='' operands='' values=''
    case $1 in
{cases}
    esac
}}

{function}() {{
    local current=${{COMP_WORDS[COMP_CWORD]}} command={name} option='' word i
    local commands options valued operands values
    {function}_describe "$command"
    for ((i = 1; i < COMP_CWORD; i++)); do
        word=${{COMP_WORDS[i]}}
        if [[ $word == = ]]; then
            continue
        elif [[ $option ]]; then
            option=''
        elif [[ $word == -- ]]; then
            compopt -o default 2>/dev/null
            mapfile -t COMPREPLY < <(((i + 1 == COMP_CWORD)) && compgen -c -- "$current")
            return
        elif [[ " $valued " == *" $word "* ]]; then
            option=$word
        elif [[ " $commands " == *" $word "* ]]; then
            command+=" $word"
            {function}_describe "$command"
        fi
    done
    {function}_describe "$command" "$option"
    if [[ $option ]]; then
        [[ $current == = ]] && current=''
    elif [[ $current == -* ]]; then
        values=$options
    else
        values=${{commands:-$operands}}
    fi
    COMPREPLY=()
    if [[ $values == FILE ]]; then
        compopt -o default 2>/dev/null
    elif [[ $word != : ]]; then
        mapfile -t COMPREPLY < <(compgen -W "$values" -- "$current")
        [[ ${{COMPREPLY[0]-}} != *: ]] || compopt -o nospace 2>/dev/null
    fi
    return 0
}}

complete -F {function} {name}
"""


def function_name(command: Command) -> str:
    return "_" + "_".join(command.words).replace("-", "_")


def first_operand(command: Command) -> str:
    """What its usage calls that, apart from the options' values."""
    usage = re.sub(r"--[\w-]+ [A-Z]+", "", command.usages[0])
    return next(iter(re.findall("[A-Z]+", usage)), "")


def bash_case(command: Command) -> Iterator[str]:
    def words(options: list[Option]) -> str:
        return quote(" ".join(spelling for option in options for spelling in option.spellings))

    operands = {"ADDRESS": KINDS, "FILE": "FILE"}.get(first_operand(command), "")
    yield f"    {quote(' '.join(command.words))})"
    yield f"        commands={quote(' '.join(each.words[-1] for each in command.commands))}"
    yield f"        options={words(command.options)}"
    yield f"        valued={words([option for option in command.options if option.value])}"
    yield f"        operands={quote(operands)}"
    yield "        case ${2-} in"
    for option in command.options:
        if values := "FILE" if option.takes_path else " ".join(option.choices):
            yield f"        {' | '.join(option.spellings)}) values={quote(values)} ;;"
    yield "        esac ;;"


def bash_completion(program: Command) -> str:
    cases = "\n".join(line for command in program.family() for line in bash_case(command))
    return BASH.format(name=program.words[0], function=function_name(program), cases=cases)


def zsh_specs(option: Option) -> Iterator[str]:
    def escape(text: str) -> str:
        return re.sub(r"([][:\\])", r"\\\1", text)

    action = "_files" if option.takes_path else f"({' '.join(option.choices)})"
    value = f":{escape(option.value)}:{action}" if option.value else ""
    for spelling in option.spellings:
        joint = ("=" if spelling.startswith("--") else "+") if option.value else ""
        yield f"*{spelling}{joint}[{escape(option.help)}]{value}"


def zsh_function(command: Command) -> Iterator[str]:
    name = function_name(command)
    specs = [spec for option in command.options for spec in zsh_specs(option)]
    if command.commands:
        specs += ["1: :->command", "*:: :->rest"]
    elif first_operand(command) == "ADDRESS":
        specs += [f"1:ADDRESS:{{compadd -S '' {KINDS}}}", "*: :_default"]
    else:
        specs += ["*: :_default"]
    yield f"{name}() {{"
    yield "    local curcontext=$curcontext state line"
    yield " \\\n        ".join(["    _arguments -C -S", *map(quote, specs)]) + " && return"
    if command.commands:
        listed = " ".join(quote(f"{each.words[-1]}:{each.summary}") for each in command.commands)
        yield f"    local commands_here=({listed}) next={name}_${{line[1]//-/_}}"
        yield "    case $state in"
        yield "    command) _describe command commands_here ;;"
        yield "    rest) (($+functions[$next])) && $next ;;"
        yield "    esac"
    yield "}\n"


def zsh_completion(program: Command) -> str:
    lines = [line for command in program.family() for line in zsh_function(command)]
    return "\n".join([f"#compdef {program.words[0]}", "# Made from its --help.\n", *lines,
                      f'{function_name(program)} "$@"\n'])
