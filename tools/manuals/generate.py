"""usage: generate.py FOLDER VERSION PROGRAM...

Writes each program's manual page and shell completions, from its --help, laid out as in share/.
"""
import sys
from pathlib import Path

from completions import bash_completion, zsh_completion
from help_text import read_command
from man_page import man_page


def main(folder: Path, version: str, programs: list[Path]) -> None:
    for path in programs:
        program = read_command(path, [])
        others = [other.name for other in programs if other != path]
        files = {f"man/man1/{path.name}.1": man_page(program, version, others)}
        if program.commands:
            files[f"bash-completion/completions/{path.name}"] = bash_completion(program)
            files[f"zsh/site-functions/_{path.name}"] = zsh_completion(program)
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)


if __name__ == "__main__":
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), sys.argv[2], [Path(name).absolute() for name in sys.argv[3:]])
