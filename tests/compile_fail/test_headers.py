"""What the public headers let a user's compiler accept and refuse."""
import re
import subprocess
from pathlib import Path

import pytest

MISUSE = Path(__file__).with_name("misuse.c")
INCLUDE = Path(__file__).resolve().parents[2] / "include"
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]


def compile_c(source, *flags):
    return subprocess.run(["gcc", "-std=c11", "-fsyntax-only", f"-I{INCLUDE}", *flags, "-xc", "-"],
                          input=source, text=True, capture_output=True)


@pytest.mark.parametrize("header", sorted(path.name for path in INCLUDE.glob("busker/*.h")))
def test_a_header_compiles_alone_and_twice(header):
    result = compile_c(f"#include <busker/{header}>\n" * 2 + "int main(void);", *STRICT)
    assert result.returncode == 0, result.stderr


def test_right_use_compiles():
    result = compile_c(MISUSE.read_text(), *STRICT)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("case", re.findall(r"defined\((\w+)\)", MISUSE.read_text()))
def test_misuse_does_not_compile(case):
    result = compile_c(MISUSE.read_text(), "-w", f"-D{case}")
    assert result.returncode != 0
    assert re.search(r"error: .*_Generic", result.stderr), result.stderr
