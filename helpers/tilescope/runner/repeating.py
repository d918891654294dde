"""Holds what a worker does around each of many runs: it seeds, quietens and limits them, and lets them carry on."""

from __future__ import annotations

import contextlib
import io
import random
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
import triton.testing

from ..model.comparison import Comparison
from ..toolchain import workers
from ..util.patching import Patches

_ASSERTIONS = (
    (torch.testing, "assert_close"), (triton.testing, "assert_close"),
    (np.testing, "assert_allclose"), (np.testing, "assert_array_equal"),
)  # fmt: skip


class TookTooLong(BaseException):
    """Stops a run that an edit has made endless, or too large."""


@contextlib.contextmanager
def time_limit(seconds: float) -> Iterator[list[bool]]:
    """Raises TookTooLong after so much CPU time, or never for 0. The list then has an entry, whoever catches it."""
    expired: list[bool] = []

    def stop(*_: object) -> None:
        expired.append(True)
        raise TookTooLong

    signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield expired
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


@contextlib.contextmanager
def quietly() -> Iterator[io.StringIO]:
    """Seeds the generators of random numbers, and collects what is printed."""
    for seed in (random.seed, np.random.seed, torch.default_generator.manual_seed):
        seed(0)
    with contextlib.redirect_stdout(output := io.StringIO()), contextlib.redirect_stderr(output):
        yield output


def carry_on(patches: Patches, comparisons: Callable[[], Sequence[Comparison]]) -> None:
    """Lets the script go on past a failed `assert_close` or its like, whose comparison is marked as having raised."""

    def carrying_on(assertion: Callable[..., None]) -> Callable[..., None]:
        def wrapper(*args: Any, **kwargs: Any) -> None:
            before = len(comparisons())
            try:
                assertion(*args, **kwargs)
            except AssertionError:
                if len(comparisons()) == before:
                    raise
                comparisons()[-1].raised = True

        return wrapper

    if hasattr(wording := sys.modules.get("torch.testing._comparison"), "make_tensor_mismatch_msg"):  # it is slow
        patches.set(wording, "make_tensor_mismatch_msg", lambda *args, **kwargs: "")
    for owner, name in _ASSERTIONS:
        patches.set(owner, name, carrying_on(getattr(owner, name)))


def cpu_seconds() -> float:
    """Gives this process's CPU time, with that of its compilers."""
    return time.process_time() + workers.work_done()
