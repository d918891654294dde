"""Scores `tilescope explain` on folders of cases, each with a bug.py, a fixed.py and the lines in expect.json."""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parents[1]))
import corpus

FOLDERS = [corpus.ROOT / name for name in ("wrong_answers", "tuning", "held_out")]


def suspects(script: Path) -> tuple[list[dict[str, Any]], float]:
    """With the seconds that the whole command took."""
    with tempfile.TemporaryDirectory() as folder:
        report, started = Path(folder, "report.json"), time.monotonic()
        command = [sys.executable, "-m", "tilescope", "explain", "--json", str(report), script.name]
        subprocess.run(command, cwd=script.parent, capture_output=True, check=False)
        return json.loads(report.read_text())["suspects"], time.monotonic() - started


def score(folder: Path) -> None:
    ranks, patches, alarms, times = [], 0, 0, []
    for case in corpus.cases(folder.resolve()):
        expected = case.expected
        found, seconds = suspects(case.bug)
        lines, patched = [suspect["line"] for suspect in found], any(suspect["patch"] for suspect in found)
        rank = next((rank for rank, line in enumerate(lines, 1) if line in expected["lines"]), None)
        alarm = bool(suspects(case.fixed)[0])
        ranks.append(rank)
        times.append(seconds)
        patches, alarms = patches + patched, alarms + alarm
        remarks = [word for word, holds in (("patch", patched), ("FALSE ALARM on fixed.py", alarm)) if holds]
        print(f"{case.name:34} {expected['kind']:10} rank {rank or '-'} {seconds:3.0f} s {lines}", *remarks, flush=True)
    print(
        f"{folder.name}: of {len(ranks)}, first {ranks.count(1)}, among three {len(ranks) - ranks.count(None)}, "
        f"with a patch {patches}; {alarms} false alarms; median {sorted(times)[len(times) // 2]:.0f} s, "
        f"longest {max(times):.0f} s\n"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path, default=FOLDERS, metavar="FOLDER")
    for folder in parser.parse_args().folders:
        score(folder)
