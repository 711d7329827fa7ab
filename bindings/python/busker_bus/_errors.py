"""An exception for each result of busker/error.h that a program can act on."""
from typing import Literal

Expectation = int | Literal["none"]  # the offset of a key's latest value, or that it has none


class Error(Exception):
    """Any failure. Its text names the cause, and `code` is the bsk_err."""
    code = 0


class Invalid(Error, ValueError):
    """A bad argument or option."""
    code = 1


class Timeout(Error, TimeoutError):
    """The wait ended first. A call, a command or an edit may yet happen."""
    code = 3


class Full(Error):
    """There was no room in time, in a window or a store."""
    code = 4


class Unreachable(Error):
    """No broker answers."""
    code = 7


class Exists(Error):
    """A Thing to create is there already, or another bus has the directory to embed."""
    code = 8


class NotFound(Error, LookupError):
    """Nothing has that name, or that version."""
    code = 9


class Closed(Error):
    """The handle, or its bus, is closed."""
    code = 10


class TooBig(Error):
    """Past a size limit."""
    code = 12


class Denied(Error):
    """A key or a request was refused."""
    code = 14


class Failed(Error):
    """The work itself failed."""
    code = 17


class Unknown(Error):
    """It may have happened, or may still happen."""
    code = 18


class Fenced(Error):
    """A later producer has taken the name."""
    code = 21


class Conflict(Error):
    """An edit bounced, and its Thing last changed at `version`; or a command's entity is at that
    version. Or a publish's `expect` failed, and `offset` is what it should have been."""
    code = 22
    version = 0
    offset: Expectation = "none"  # not None, which as an `expect` would check nothing


_BY_CODE = {kind.code: kind for kind in Error.__subclasses__()}


def error_for(code: int, text: str) -> Error:
    error = _BY_CODE.get(code, Error)(text)
    error.code = code
    return error
