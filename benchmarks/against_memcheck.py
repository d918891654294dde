"""Times `tilescope check` beside compute-sanitizer's memcheck, on a folder of scripts. It needs a GPU.

Each run has empty caches of compiled kernels. The two tools run a script one after the other, on the same cores.
"""

import argparse
import os
import queue
import random
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TOOLS = {
    "check": [sys.executable, "-m", "tilescope", "check"],
    "memcheck": ["compute-sanitizer", "--tool", "memcheck", sys.executable],
}


def seconds(tool, script, cores, limit):
    """Gives the time of a run, or None if the script could not run there at all."""
    with tempfile.TemporaryDirectory() as folder:
        caches = dict.fromkeys(("TILESCOPE_CACHE", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"), folder)
        command, began = ["taskset", "-c", cores, *TOOLS[tool], script], time.perf_counter()
        try:
            done = subprocess.run(command, cwd=folder, env={**os.environ, **caches}, capture_output=True, timeout=limit)
        except subprocess.TimeoutExpired:
            return limit
    return None if b"ModuleNotFoundError" in done.stderr else time.perf_counter() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="such as TritonBench's data/TritonBench_G_v1")
    parser.add_argument("--sample", type=int, help="only so many scripts, drawn with a fixed seed")
    parser.add_argument("--also", nargs="*", default=[], help="names of scripts to add to the sample")
    parser.add_argument("--jobs", type=int, default=1, help="scripts at once, each on its share of the cores")
    parser.add_argument("--limit", type=float, default=120, help="seconds, which a run that is stopped counts as")
    args = parser.parse_args()
    scripts = sorted(args.folder.absolute().glob("*.py"))
    sample = random.Random(0).sample(scripts, args.sample or len(scripts))
    shares, cores = queue.SimpleQueue(), sorted(os.sched_getaffinity(0))
    for job in range(args.jobs):
        shares.put(",".join(map(str, cores[job * len(cores) // args.jobs : (job + 1) * len(cores) // args.jobs])))

    def both(script):
        share = shares.get()
        times = [seconds(tool, script, share, args.limit) for tool in TOOLS]
        shares.put(share)
        print(script.stem, *(each and f"{each:.1f}" for each in times), file=sys.stderr, flush=True)
        return times

    chosen = list(dict.fromkeys([*(each for each in scripts if each.stem in args.also), *sample]))
    with ThreadPoolExecutor(args.jobs) as pool:
        times = {script: pair for script, pair in zip(chosen, pool.map(both, chosen)) if None not in pair}
    pairs = [pair for script, pair in times.items() if script in sample]
    ours, theirs = map(statistics.median, zip(*pairs))
    print(f"Median of {len(pairs)} scripts: check {ours:.1f} s, memcheck {theirs:.1f} s, or {ours / theirs:.2f}×")
    print("Over 30 s:", ", ".join(f"{s.stem} ({own:.0f} s)" for s, (own, _) in times.items() if own > 30) or "none")


if __name__ == "__main__":
    main()
