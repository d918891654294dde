"""Excuses the overflows that dynamic loss scaling provokes on purpose.

`GradScaler` raises the scale until a gradient overflows, then skips that step and lowers the scale. So an overflow of a
gradient is no fault if the scaler's check finds it, and if it would not have happened without the scale. Any other NaN
or infinity that the check finds is one, although the script may never see it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...sanitizer.shadow.memory import WRITTEN, Shadows, Suspicion
from ...util.callers import caller
from ...util.tensors import storage_of

OPS = ("_amp_foreach_non_finite_check_and_unscale_", "_amp_update_scale_")


class LossScaling:
    """Watches the ops of `GradScaler`, and withdraws the suspicions that its scale explains."""

    def __init__(self, shadows: Shadows) -> None:
        self._shadows = shadows
        self._excused: list[Suspicion] = []  # in the step that is under way
        self._first: list[Suspicion] = []  # those of the first step that was skipped
        self._was_finite = self._stepped = False

    def run(self, name: str, args: Any, call: Callable[[], Any]) -> Any:
        """Wraps an op of OPS."""
        if name == "_amp_update_scale_":
            self._updating(scale=float(args[0]), skipped=bool(args[2]))
            return call()
        result, found = call(), bool(args[1])
        self._was_finite |= not found
        self._shadows.gradients.clear()
        if found:
            self._found_in(args[0])
        return result

    def _found_in(self, gradients: list[Any]) -> None:
        shadows, place = self._shadows, caller()
        codes = [code for code, suspicion in shadows.suspicions.items() if suspicion.excess and not suspicion.confirmed]
        self._excused += [shadows.suspicions.pop(code) for code in codes]
        self._first = self._first or list(self._excused)
        for shadow in filter(None, (shadows.shadow(storage_of(gradient)) for gradient in gradients)):
            for code in shadow.suspicions():
                if code in shadows.suspicions:
                    shadows.confirm([code], place and (place, "the loss scaler finds it here, and skips the step"))
                else:
                    shadow.codes[shadow.codes == code] = WRITTEN

    def _updating(self, scale: float, skipped: bool) -> None:
        self._was_finite = self._stepped = self._stepped or not skipped
        guilty, self._excused = [each for each in self._excused if each.excess >= scale], []
        place = caller()
        self._shadows.report(
            guilty, "error", place and (place, f"it would overflow without the loss scale of {scale:g}")
        )

    def settle(self) -> None:
        """Warns if every step was skipped, since nothing then shows that a lower scale helps."""
        if not self._was_finite:
            for suspicion in self._first:
                suspicion.diagnostic.advice = (
                    "the loss scaler skipped every step; run more steps, or lower its `init_scale`"
                )
            self._shadows.report(self._first, "warning")
        self._first, self._excused = [], []
