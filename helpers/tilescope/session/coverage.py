"""Records what each launch of a session exercises, by executing a marked copy of its kernel first."""

from __future__ import annotations

import linecache
import os

from ..machine.traps import Trap
from ..model.coverage import Coverage, Function
from ..model.kernel_spec import KernelSpec
from ..model.launch import Launch
from ..model.source import ORIGINS, Place
from ..sanitizer.coverage.marking import marked
from ..sanitizer.coverage.outcomes import Outcomes, unmarked
from ..toolchain.compiler import Compiled, compile
from ..toolchain.description import describe
from ..util.errors import Unsupported
from ..util.files import digest, unmirrored
from .context import in_place
from .plugins import Plugin
from .session import Session


def _written_at(place: Place, source: str) -> Place | None:
    """Gives where a person wrote a function. Inductor copies a user's kernel, and generates others."""
    if place not in ORIGINS:
        return None if "/torch/_inductor/" in place[0] else place
    header = source.partition("\n")[0].strip()
    return next((origin for origin in ORIGINS[place] if linecache.getline(*origin).strip() == header), None)


class Covering(Plugin):
    """Gathers a `Coverage`. It leaves memory as it found it, so the launch and its checks are as they would be."""

    def __init__(self, session: Session, coverage: Coverage | None = None) -> None:
        """Several sessions may add to one `coverage`."""
        self._session, self._coverage = session, coverage or Coverage()
        self._launched, self._trapped = Coverage(), False

    def on_launch(self, launch: Launch) -> None:
        self._launched, self._trapped = Coverage(), False
        try:
            spec = describe(launch)
        except Exception:  # the launch itself will say what is wrong with it
            return
        functions, sources = self._functions(launch, spec)
        known = self._coverage.functions
        if all(key in known and known[key].is_exhausted for key in self._launched.functions):
            return
        try:
            self._execute(launch, functions, sources)
        except Trap:  # the launch ends here too
            self._trapped = True
        except Exception as error:
            reason = str(error) if isinstance(error, Unsupported) else f"tilescope itself failed: {error!r}"
            for function in functions.values():
                function.lost = f"a launch could not be followed ({reason})"

    def on_launch_end(self, launch: Launch, compiled: Compiled | None, raised: bool) -> None:
        if self._trapped or not raised:  # a launch that is refused exercises nothing
            self._coverage.merge(self._launched)

    def result(self) -> Coverage:
        return self._coverage

    def _functions(self, launch: Launch, spec: KernelSpec) -> tuple[dict[str, Function], dict[str, str]]:
        """Gives each function's record and marked source, by the name of its file in the IR."""
        functions, sources = {}, {}
        for entry in spec.functions:
            place = _written_at(spec.sources.files[name := entry["file"]], entry["source"])
            if place is not None and (found := marked(entry, place[1])) is not None:
                path, start = place
                path = unmirrored(os.path.abspath(path) if os.path.isfile(path) else path)
                key = f"{path}:{start}:{digest(entry['source'].strip())}"
                new = Function(entry["name"], launch.name, path, found.sites, [0] * len(found.sites))
                functions[name], sources[name] = self._launched.functions.setdefault(key, new), found.source
        return functions, sources

    def _execute(self, launch: Launch, functions: dict[str, Function], sources: dict[str, str]) -> None:
        session, limits = self._session, self._session.settings.limits
        release, arch = session.report.triton, session.report.arch
        compiled = compile(launch, release, arch, until="ttir", limits=limits, marked=lambda f: sources.get(f["file"]))
        if compiled.failure is not None:
            raise Unsupported(f"it does not compile with marks: {compiled.failure}")
        for name in unmarked(compiled.printed):
            functions[name].lane_by_lane = True
        execution = in_place(launch, compiled, memory := session.memory(), session.shadows, limits)
        outcomes = Outcomes(execution.module, {name: function.seen for name, function in functions.items()})
        memory.remember()
        try:
            execution.execute(execution.module, [outcomes])
        finally:
            memory.rewind()
            memory.meant = lambda view, pointer: []  # its cycle would keep the tensors alive
