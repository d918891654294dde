"""The other end of `run_job`."""

from __future__ import annotations

import pickle
import sys
from pathlib import Path

from ..capture.patching import Patches
from ..core.callers import is_machinery
from ..core.errors import TilescopeError
from ..core.files import digest, write_atomically
from ..core.progress import relay
from .jobs import Job, Order
from .script import run_script
from .session import Session


def main() -> None:
    order: Order = pickle.loads(Path(sys.argv[1]).read_bytes())
    relay.set(order.news)
    session = Session(order.settings)

    def publish() -> int:
        files = {getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())}
        own = [Path(file) for file in files if file and "-packages/" not in file and not is_machinery(file)]
        modules = {str(path): digest(path.read_bytes()) for path in own if path.is_file()}
        write_atomically(order.answer, pickle.dumps(Job(session.report, "", extras, modules)))
        return 0

    with Patches() as patches, session.count_launches():
        extras = {probe: probe(session, patches) for probe in order.probes}
        run_script(session, order.script, order.arguments, publish)
    try:
        publish()
    except TilescopeError as error:
        sys.exit(str(error))
