"""Scores `tilescope explain` on bugs that were released, each in the package as it was before its fix."""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent


class Bug(NamedTuple):
    """Names a release that has a bug, its public fix, and the faulty lines that the fix changed."""

    release: str
    fix: str
    file: str
    lines: tuple[int, ...]


BUGS = {
    "rope": Bug("liger-kernel==0.5.2", "linkedin/Liger-Kernel#477", "liger_kernel/ops/rope.py", (51, 52, 53)),
    "layer_norm": Bug("liger-kernel==0.5.3", "linkedin/Liger-Kernel#582", "liger_kernel/ops/layer_norm.py", (60,)),
    "kl_div": Bug("liger-kernel==0.3.0", "linkedin/Liger-Kernel#262", "liger_kernel/ops/kl_div.py", (146,)),
    "decoding": Bug("fla-core==0.5.1", "fla-org/flash-linear-attention#1031", "fla/ops/attn/decoding.py", (61,)),
    "compression": Bug(
        "fla-core==0.4.0", "fla-org/flash-linear-attention#690", "fla/ops/nsa/compression.py", (264, 279, 280)
    ),
}


def installed(release: str, cache: Path) -> Path:
    """Installs a release by itself, once."""
    folder = cache.resolve() / release.replace("==", "-") / "site-packages"
    if not folder.exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", str(folder), release]
        subprocess.run(pip, check=True)
    return folder


def score(name: str, cache: Path, show: bool) -> tuple[int | None, bool]:
    """Gives the rank of the first suspect that is right, and whether a diff is offered."""
    bug = BUGS[name]
    path = os.pathsep.join(filter(None, [str(installed(bug.release, cache)), os.environ.get("PYTHONPATH")]))
    with tempfile.TemporaryDirectory() as folder:
        report, started = Path(folder, "report.json"), time.monotonic()
        command = [sys.executable, "-m", "tilescope", "explain", "--json", str(report), f"{name}.py"]
        subprocess.run(command, cwd=HERE, env={**os.environ, "PYTHONPATH": path}, capture_output=not show, check=False)
        suspects, seconds = json.loads(report.read_text())["suspects"], time.monotonic() - started
    right = [each["file"].endswith(bug.file) and each["line"] in bug.lines for each in suspects]
    rank, patched = right.index(True) + 1 if any(right) else None, any(each["patch"] for each in suspects)
    lines = [each["line"] for each in suspects]
    print(f"{name:12} {bug.release:20} rank {rank or '-'} {seconds:3.0f} s {lines}", "patch" * patched, flush=True)
    return rank, patched


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(BUGS), metavar="NAME", help=", ".join(BUGS))
    parser.add_argument("--cache", type=Path, default=HERE.parents[1] / ".venv" / "released", help="for the releases")
    parser.add_argument("--show", action="store_true", help="print what `explain` says")
    args = parser.parse_args()
    ranks, patches = zip(*(score(name, args.cache, args.show) for name in args.names))
    found = len(ranks) - ranks.count(None)
    print(f"of {len(ranks)}, first {ranks.count(1)}, among three {found}, with a patch {sum(patches)}")
