"""CURVE keys, and the files in which `busker keygen` keeps them."""
import os
import re
from ctypes import byref
from dataclasses import dataclass, field
from pathlib import Path

from ._errors import Invalid
from ._library import lib
from ._structs import bsk_curve_key, bsk_keypair
from ._values import c_line

FilePath = str | os.PathLike[str]

MAX_FILE_BYTES = 64 * 1024


def c_key(text: str) -> bsk_curve_key:
    key = bsk_curve_key()
    lib.bsk_key_parse(c_line(text), byref(key))
    return key


def _print(key: bsk_curve_key) -> str:
    return str(lib.bsk_key_print(byref(key)).text, "ascii")


def _read(path: FilePath, name: str) -> str:
    with Path(path).open(encoding="utf-8", errors="replace") as file:
        found = re.search(rf"""^\s+{name}\s*=\s*(["'])(.{{40}})\1""", file.read(MAX_FILE_BYTES),
                          re.MULTILINE)
    if not found:
        raise Invalid(f"it holds no {name}")
    return found[2]


@dataclass(frozen=True)
class PublicKey:
    text: str  # 40 characters of Z85

    def __post_init__(self) -> None:
        c_key(self.text)

    @staticmethod
    def load(path: FilePath) -> "PublicKey":
        try:
            return PublicKey(_read(path, "public-key"))
        except Invalid as error:
            raise Invalid(f"{path}: {error}") from None


@dataclass(frozen=True)
class KeyPair:
    public: PublicKey
    secret: str = field(repr=False)

    def __post_init__(self) -> None:
        lib.bsk_keypair_check(byref(c_keypair(self)))

    @staticmethod
    def generate() -> "KeyPair":
        pair = bsk_keypair()
        lib.bsk_keypair_generate(byref(pair))
        return KeyPair(PublicKey(_print(pair.public_key)), _print(pair.secret_key))

    @staticmethod
    def load(path: FilePath) -> "KeyPair":
        """Takes the name of either file of a key, and reads the secret one."""
        path = os.fspath(path).removesuffix("_secret") + "_secret"
        try:
            return KeyPair(PublicKey(_read(path, "public-key")), _read(path, "secret-key"))
        except Invalid as error:
            raise Invalid(f"{path}: {error}") from None


def c_keypair(pair: KeyPair) -> bsk_keypair:
    return bsk_keypair(c_key(pair.public.text), c_key(pair.secret))
