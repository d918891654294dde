"""`trace`: any variable of a kernel, as an array. A trace holds a copy of the inputs, and executes when it is asked."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from ..debugger.divergence import TraceComparison, compare
from ..debugger.probes import ProbedLaunch
from ..debugger.variables import Moment, Variables
from ..model.launch import Launch
from ..model.options import Limits
from ..session.plugins import Plugin
from ..session.session import Session
from ..toolchain import releases, targets
from ..util.errors import TilescopeError
from ..util.tensors import unobserved

if TYPE_CHECKING:
    from ..render.figure import Figure

_COPIES = 1 << 31  # bytes of inputs that one `checking` block keeps


def _render() -> ModuleType:
    from ..render import traces  # it needs Matplotlib and pandas, which a check does not

    return traces


class TracedArray(np.ndarray[Any, Any]):
    """An array that knows where it comes from, and draws itself. What is computed from it is a plain array."""

    moment: Moment | None = None
    source = ""

    def heatmap(self) -> Figure:
        if self.moment is None or not self.ndim:
            raise TilescopeError("only a whole tile of a trace has a heatmap, not a scalar or a part")
        figure: Figure = _render().variable_figure(np.asarray(self), self.moment, self.source)
        return figure

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()]

    def __repr__(self) -> str:
        return (f"{self.moment}:\n" if self.moment else "") + repr(np.asarray(self))

    def _repr_html_(self) -> str | None:
        return None if self.moment is None else str(_render().variable_html(np.asarray(self), self.moment, self.source))


class Trace:
    """One launch, of which any variable can be looked up."""

    def __init__(self, kernel: str, launch: Launch | None, triton: str, arch: str, limits: Limits) -> None:
        self.kernel = kernel
        self._launch, self._settings = launch, (triton, arch, limits)

    @functools.cached_property
    def probed(self) -> ProbedLaunch:
        if self._launch is None:
            raise TilescopeError(
                f"this launch of {self.kernel} was not kept: the block's inputs passed {_COPIES >> 30} GiB before it. "
                "Trace a smaller block"
            )
        with unobserved():
            return ProbedLaunch(self._launch, *self._settings)

    @functools.cached_property
    def _variables(self) -> Variables:
        return Variables(self.probed)

    @property
    def names(self) -> list[str]:
        """A helper's variables are called `helper.name`."""
        return list(dict.fromkeys(self.probed.label(probe.site) for probe in self.probed.variables))

    def value(
        self,
        name: str,
        program: int | Sequence[int] | None = None,
        iteration: int | Sequence[int] | None = None,
        *,
        line: int | None = None,
        call: int | None = None,
    ) -> TracedArray:
        """The last value of `name` that fits; by default, in the first program that assigns it.

        `iteration` counts from 0, with one number for each loop around the assignment. `call` counts the calls of a
        helper within one iteration.
        """
        moment, array = self._variables.find(name, program, iteration, line, call)
        variable = array.view(TracedArray)
        variable.moment = moment
        variable.source = self.probed.source
        return variable

    def __getitem__(self, name: str) -> TracedArray:
        return self.value(name)

    def __contains__(self, name: str) -> bool:
        return name in self.names

    def compare(self, other: Trace, *, rtol: float | None = None) -> TraceComparison:
        """The first value at which the two part. `rtol` replaces what each float type is allowed for rounding."""
        if not isinstance(other, Trace):
            raise TilescopeError(f"a trace is compared with another trace, not with a {type(other).__name__}")
        _render()  # lets the result display itself
        with unobserved():
            return compare(self.probed, other.probed, rtol)

    def __repr__(self) -> str:
        return f"<trace of {self.kernel}>"

    def __str__(self) -> str:
        return repr(_render().variables_table(self.probed))

    def _repr_html_(self) -> str:
        return str(_render().variables_table(self.probed)._repr_html_())


def trace(launch: Launch, triton: str | None = None, arch: str | None = None, *, limits: Limits | None = None) -> Trace:
    """The variables of a launch, on copies of its tensors."""
    if not isinstance(launch, Launch):
        raise TilescopeError(
            f"trace takes a Launch, not a {type(launch).__name__}; for other code, use `tilescope.checking(trace=True)`"
        )
    result = Trace(launch.name, launch.copy(), releases.resolve(triton), targets.target(arch).name, limits or Limits())
    _ = result.probed  # a kernel that does not compile says so now
    return result


class Tracer(Plugin):
    """Gives the session's report a trace for each of its launches."""

    def __init__(self, session: Session) -> None:
        self._session, self._room = session, _COPIES

    def on_launch(self, launch: Launch) -> None:
        storages = [tensor.untyped_storage() for tensor in launch.tensors().values()]
        report, kept = self._session.report, launch.copy() if self._room > 0 else None
        self._room -= sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())
        report.traces.append(Trace(launch.name, kept, report.triton, report.arch, self._session.settings.limits))
