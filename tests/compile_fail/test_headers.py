"""What the public headers let a user's compiler accept and refuse."""
import os
import re
import subprocess
from pathlib import Path

import pytest

MISUSE = Path(__file__).with_name("misuse.c")
INCLUDE = Path(__file__).resolve().parents[2] / "include"
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]
HEADERS = sorted(path.name for path in INCLUDE.glob("busker/*.h"))
LIB = Path(os.environ["BUSKER_BUILD"]) / "lib"


def compile_c(source, *flags):
    return subprocess.run(["gcc", "-std=c11", "-fsyntax-only", f"-I{INCLUDE}", *flags, "-xc", "-"],
                          input=source, text=True, capture_output=True)


@pytest.mark.parametrize("header", HEADERS)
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


def compile_cplusplus(source, standard, *flags):
    result = subprocess.run(["g++", f"-std={standard}", f"-I{INCLUDE}", *STRICT, "-xc++", "-",
                             *flags], input=source, text=True, capture_output=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("header", HEADERS)
def test_a_header_compiles_alone_and_twice_as_cplusplus(header):
    compile_cplusplus(f"#include <busker/{header}>\n" * 2, "c++17", "-fsyntax-only")


@pytest.mark.parametrize("standard", ["c++17", "c++20", "c++23"])
def test_every_exported_symbol_links_from_cplusplus(tmp_path, standard):
    """The names come from the libraries, so a declaration without C linkage fails to link."""
    libraries = sorted(LIB.glob("libbusker*.so"))
    table = subprocess.check_output(["nm", "--defined-only", "--dynamic", *libraries], text=True)
    names = re.findall(r"^[0-9a-f]+ \w (bsk_\w+)$", table, re.M)
    assert "bsk_publish" in names
    source = "".join(f"#include <busker/{header}>\n" for header in HEADERS)
    source += "".join(f"auto *address_of_{name} = &{name};\n" for name in names)
    source += """
        bsk_err use_macros(bsk_runtime *rt, bsk_ctx *ctx) {
            return bsk_ask(rt, bsk_root(ctx), BSK_NO_MSG, BSK_FOREVER, BSK_NO_OUT);
        }
        int main() { return BSK_NO_PID.id != 0; }
    """
    compile_cplusplus(source, standard, "-xnone", *libraries, "-o", tmp_path / "app")


def test_the_cplusplus_example_makes_a_call(tmp_path):
    source = (INCLUDE.parent / "examples/from_cplusplus.cpp").read_text()
    compile_cplusplus(source, "c++17", f"-L{LIB}", f"-Wl,-rpath,{LIB}", "-lbusker",
                      "-o", tmp_path / "app")
    assert subprocess.check_output([tmp_path / "app"], text=True, timeout=60) == "hello, C++\n"
