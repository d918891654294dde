"""compile-error, compiler-crash and compiler-hang."""

from __future__ import annotations

from ..model.diagnostics import Fact
from ..toolchain.compiler import Failure

_ADVICE = {
    "source": "the front end refuses this source, so a GPU run stops here too",
    "passes": "`tilescope sweep` shows which releases compile it, and `tilescope reduce` shrinks it for a bug report",
}


def failure_fact(kernel: str, failure: Failure) -> Fact:
    details = {
        "stage": failure.stage,
        "pass": failure.compiler_pass,
        "step": failure.step,
        "diagnostic": failure.message,
    }
    advice = _ADVICE["source" if failure.stage == "source" else "passes"]
    return Fact(failure.kind, "error", kernel, [(failure.place, "")], str(failure), "", advice, details, count=1)
