"""Scores `fuzz` on the corpus: each `bug.py` should give a counterexample, and no correct script should."""

import argparse
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import corpus
import tilescope

FOLDERS = ("latent", "latent_tuning", "latent_held_out", "sound")


def scripts(folder):
    """Yields each script's name and path, and whether it has a bug."""
    if folder == "sound":
        yield from ((path.stem, path, False) for path in corpus.sound())
    for case in corpus.cases(folder) if folder != "sound" else ():
        yield from ((f"{case.name}/{path.stem}", path, path == case.bug) for path in (case.bug, case.fixed))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", default=FOLDERS, help=f"some of {', '.join(FOLDERS)}")
    parser.add_argument("-k", default="", help="only the scripts whose name has this in it")
    parser.add_argument("-o", type=Path, help="keep the counterexamples and the reports in this folder")
    args = parser.parse_args()
    for folder in args.folders:
        found = {True: [], False: []}
        for name, path, has_bug in (each for each in scripts(folder) if args.k in each[0]):
            started, output = time.monotonic(), args.o and args.o / name.replace("/", "-")
            result = tilescope.fuzz(path, output=output)
            if output:
                result.save(output / "report.json")
            found[has_bug].append(bool(result.counterexamples))
            right = "ok" if result.exit_status() == has_bug else "WRONG"
            said = " | ".join(f"{each.trigger}: {each.change}" for each in result.counterexamples) or result.obstacle
            runs = f"{len(result.trials)}+{result.untried}"
            print(f"{right:<6}{name:<32}{time.monotonic() - started:4.0f} s {runs:>8}  {said}", flush=True)
        bugs, correct = found[True], found[False]
        print(f"{folder}: {sum(bugs)} of {len(bugs)} bugs found; {sum(correct)} of {len(correct)} correct ones accused")


if __name__ == "__main__":
    main()
