"""Words a compiler's error, crash or hang as a diagnostic."""

from __future__ import annotations

from ..model.diagnostics import Diagnostic
from ..toolchain.compiler import Failure

_ADVICE = {
    "source": "the front end refuses this source, so a GPU run stops here too",
    "passes": "`tilescope sweep` shows which releases compile it, and `tilescope reduce` shrinks it for a bug report",
}


def failure_diagnostic(kernel: str, failure: Failure) -> Diagnostic:
    details = {
        "stage": failure.stage,
        "pass": failure.compiler_pass,
        "step": failure.step,
        "diagnostic": failure.message,
    }
    sort = "source" if failure.stage == "source" else "passes"
    rule, advice = f"{failure.kind}/{sort}", _ADVICE[sort]
    return Diagnostic(rule, "error", kernel, [(failure.place, "")], str(failure), "", advice, details, count=1)
