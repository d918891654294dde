"""The table of ops that can be executed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...ir import Op
from ...util.errors import Unsupported

Handler = Callable[..., Any]
HANDLERS: dict[str, Handler] = {}


def executes(*names: str) -> Callable[[Handler], Handler]:
    """Registers `handler(frame, op, *operands)`. It returns a Value, a list of them, or None.

    A handler that runs regions is a generator: it yields whenever its programs wait for other programs.
    """

    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(names, handler))
        return handler

    return register


class CannotExecute(Unsupported):
    """An Unsupported that knows the op at which it arose."""

    def __init__(self, reason: str, op: Op, cause: str) -> None:
        super().__init__(reason, cause)
        self.op = op
