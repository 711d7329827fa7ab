"""CURVE keys, and the files in which `busker keygen` keeps them."""
from collections.abc import Callable
from ctypes import byref
from dataclasses import dataclass, field

from ._errors import Error, Invalid
from ._library import lib
from ._structs import bsk_curve_key, bsk_keypair
from ._values import FilePath, c_line, c_path


def c_key(text: str) -> bsk_curve_key:
    key = bsk_curve_key()
    lib.bsk_key_parse(c_line(text), byref(key))
    return key


def _print(key: bsk_curve_key) -> str:
    return str(lib.bsk_key_print(byref(key)).text, "ascii")


def _read(reader: Callable[..., object], path: FilePath, out: bsk_curve_key | bsk_keypair) -> None:
    try:
        reader(c_path(path), byref(out))
    except Error as error:  # whether it is missing or damaged, the argument is at fault
        raise Invalid(str(error)) from None


def _pair(pair: bsk_keypair) -> "KeyPair":
    return KeyPair(PublicKey(_print(pair.public_key)), _print(pair.secret_key))


@dataclass(frozen=True)
class PublicKey:
    text: str  # 40 characters of Z85

    def __post_init__(self) -> None:
        c_key(self.text)

    @staticmethod
    def load(path: FilePath) -> "PublicKey":
        key = bsk_curve_key()
        _read(lib.bsk_key_read, path, key)
        return PublicKey(_print(key))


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
        return _pair(pair)

    @staticmethod
    def load(path: FilePath) -> "KeyPair":
        """Takes the name of either file of a key, and reads the secret one."""
        pair = bsk_keypair()
        _read(lib.bsk_keypair_read, path, pair)
        return _pair(pair)


def c_keypair(pair: KeyPair) -> bsk_keypair:
    return bsk_keypair(c_key(pair.public.text), c_key(pair.secret))
