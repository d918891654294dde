"""Defines the exceptions that users are meant to read."""

import contextlib
import importlib.util
import traceback
from collections.abc import Iterator

from .ipython import cell_name


class _Brief(Exception):
    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of our frames: the message, and the last line of a cell that led to it."""
        frames = traceback.extract_tb(self.__traceback__)
        lines = [f"  {cell}:{frame.lineno} | {frame.line}" for frame in frames if (cell := cell_name(frame.filename))]
        return [f"{type(self).__name__}: {self}", *lines[-1:]]


class TilescopeError(_Brief):
    """Bad input or a broken environment. The message names the cause; the command line exits with status 2."""


class Unsupported(TilescopeError):
    """Something that cannot be executed or checked. It is reported as unchecked, never as clean."""

    def __init__(self, reason: str = "", cause: str = "") -> None:
        """`cause` is a short code by which a baseline knows it, so that `reason` is free to be reworded."""
        super().__init__(reason)
        self.cause = cause


def cause_of(error: BaseException) -> str:
    """Gives an error's stable code, or its message if it has none."""
    return (error.cause if isinstance(error, Unsupported) else "") or str(error)


class KernelFailed(_Brief, RuntimeError):
    """Raised into a checked script where a GPU run would have raised too: a failed compile or device assert."""


@contextlib.contextmanager
def needing_triton() -> Iterator[None]:
    """Triton is no requirement of ours, since pip would put it over a build that has another name."""
    try:
        yield
    except ModuleNotFoundError as error:
        if str(error.name).partition(".")[0] != "triton" or importlib.util.find_spec("triton"):
            raise
        raise TilescopeError(
            "Triton is not installed. GPU builds of torch bring their own; beside a CPU build, run: pip install triton"
        ) from None


def mark_refusal(error: Exception) -> Exception:
    """A refused launch raises Triton's own exception, so its type cannot say that the report already has it."""
    vars(error)["tilescope_refusal"] = True
    return error


def is_refusal(error: BaseException) -> bool:
    return "tilescope_refusal" in vars(error)
