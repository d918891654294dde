"""Times tilescope, with every default check on, beside Triton's interpreter and plain torch. See docs/benchmarks.md."""

import argparse
import contextlib
import io
import json
import os
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
import corpus

NAMES = ("add", "matmul", "attention", "softmax")
SOFTMAX_MEGABYTES = 512 * 128256 * 2 / 2**20
ONE_CORE = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


def median_seconds(function, repeats):
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        function()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def medians(turns):
    return [statistics.median(times) for times in zip(*turns)]


def measure(tool, name, scale):
    """In a process of its own, since the interpreter is chosen at import and peak memory never falls.

    It takes a turn for each line that it reads.
    """
    import torch
    from workloads import WORKLOADS

    import tilescope
    from tilescope.machine.numba_loops import use_numba

    use_numba()
    make, tolerance = WORKLOADS[name]
    checked = tool == "tilescope"
    with (
        contextlib.redirect_stdout(io.StringIO()),
        tilescope.checking(arch="sm90") if checked else contextlib.nullcontext() as report,
    ):
        torch.manual_seed(0)
        floor = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        like, launch, reference = make(scale, "cuda" if checked else "cpu")
        outputs = []

        def run():
            outputs[:] = [reference() if tool == "torch" else torch.empty_like(like)]
            if tool != "torch":
                launch(outputs[0])

        if tool != "interpreter":
            run()  # fills the compile cache
        print(file=sys.__stdout__, flush=True)
        for _ in sys.stdin:
            print(median_seconds(run, 1 if tool == "interpreter" else 9), file=sys.__stdout__, flush=True)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - floor
        torch.testing.assert_close(outputs[0].float(), reference(), rtol=0, atol=tolerance)
        growth = None
        if scale > 1:  # in turns, since a shared machine's speed drifts by more than the effect
            small_like, small, _ = make(1, "cuda")
            growth = statistics.median(
                median_seconds(run, 1) / median_seconds(lambda: small(torch.empty_like(small_like)), 7)
                for _ in range(15)
            )
    assert not checked or report.exit_status(strict=True) == 0, str(report)
    return {"megabytes": peak / 1024, "growth": growth}


def resident(field):
    return next(int(line.split()[1]) for line in Path("/proc/self/status").read_text().splitlines() if field in line)


def against_torch(name, scale):
    """On all cores, in one process. The first launch also follows a sample of programs down to PTX."""
    import production
    import torch
    from threadpoolctl import threadpool_limits

    import tilescope
    from tilescope.machine.numba_loops import use_numba
    from tilescope.util.tensors import unobserved

    use_numba()
    make = getattr(production, name)
    torch.manual_seed(0)
    reference = make("cpu")[1]
    right, turns, alone = reference(), [], []
    with contextlib.redirect_stdout(io.StringIO()), tilescope.checking(arch="sm90") as report:
        production.small("cuda")[0]()  # loads Numba's loops
        torch.manual_seed(0)
        launch, outputs = (make("cuda") if scale == 1 else make("cuda", 512 * scale))[0], []
        Path("/proc/self/clear_refs").write_text("5")
        floor = resident("VmRSS")
        first = median_seconds(lambda: outputs.append(launch()), 1)
        added = (resident("VmHWM") - floor) / 1024
        if scale == 1:
            torch.testing.assert_close(
                outputs[0].float(), right.cuda(), rtol=1e-2, atol=2e-3 * right.abs().max().item()
            )
        for _ in range(0 if scale > 1 else 5000 if name == "small" else 5):
            with unobserved():
                theirs = median_seconds(reference, 1)
            turns.append((theirs, median_seconds(launch, 1)))
            if name != "small":
                with threadpool_limits(1):
                    alone.append(median_seconds(launch, 1) / turns[-1][1])
    assert report.exit_status(strict=True) == 0, str(report)
    return {"turns": turns, "first": first, "megabytes": added, "alone": alone}


def at_production_sizes():
    cores = len(os.sched_getaffinity(0))
    columns = (
        "Launch",
        "torch",
        "tilescope",
        "Times torch",
        "First launch",
        f"{cores} cores against 1",
        "Added memory",
    )
    print("| " + " | ".join(columns) + " |", "|---" * len(columns) + "|", sep="\n")
    rows, added = [], {}
    for name in ("product", "attention", "softmax_in_place", "recurrence"):
        got = in_child("production", name)
        (theirs, ours), added[name] = medians(got["turns"]), got["megabytes"]
        warm = statistics.median(own / peer for peer, own in got["turns"])
        rows.append((warm, got["first"] / theirs, statistics.median(got["alone"])))
        ratios = " | ".join(f"{ratio:.1f}×" for ratio in rows[-1])
        print(f"| {name} | {theirs:.2f} s | {ours:.2f} s | {ratios} | {added[name]:,.0f} MB |", flush=True)
    print(
        "| Geometric mean | | | "
        + " | ".join(f"{statistics.geometric_mean(each):.1f}×" for each in zip(*rows))
        + " | |\n"
    )
    print(f"Added memory of the softmax, against its tensor: {added['softmax_in_place'] / SOFTMAX_MEGABYTES:.2f}×")
    large = in_child("production", "softmax_in_place", 10)["megabytes"]
    print(f"The same at ten times the rows: {large / 10 / SOFTMAX_MEGABYTES:.2f}×")
    print(f"A small, warm launch: {medians(in_child('production', 'small')['turns'])[1] * 1000:.2f} ms\n", flush=True)


def start(tool, name, scale=1):
    environment = {
        **os.environ,
        **({} if tool == "production" else ONE_CORE),
        "TRITON_INTERPRET": str(int(tool == "interpreter")),
        "TILESCOPE_QUIET": "1",
    }
    command = [sys.executable, __file__, "--child", tool, name, str(scale)]
    return subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def finish(child):
    output = child.communicate()[0]
    if child.returncode:
        sys.exit(f"{child.args[3:]} failed")
    return json.loads(output)


def in_child(tool, name, scale=1):
    return finish(start(tool, name, scale))


def in_turns(name):
    """A shared machine's speed drifts, so the tools take turns: at least 3, and for at least 15 seconds."""

    def turn(child):
        print(file=child.stdin, flush=True)
        return float(child.stdout.readline())

    children, turns = [start(tool, name) for tool in ("interpreter", "tilescope", "torch")], []
    for child in children:
        child.stdout.readline()  # it is ready
    while len(turns) < 3 or sum(times[0] for times in turns) < 15:
        turns.append([turn(child) for child in children])
    return turns, [finish(child) for child in children][1]["megabytes"]


def whole(*command, **environment):
    run = lambda: subprocess.run([sys.executable, *command], env={**os.environ, **environment}, capture_output=True)
    return median_seconds(lambda: run().check_returncode(), 1)


def start_up():
    """The two commands take turns. The first check on a machine has neither Numba's cache nor the compiler's."""
    check = "-m", "tilescope", "check", corpus.case("faults/gemm_alpha_beta").fixed
    turns = [(whole("-c", "import torch, triton"), whole(*check)) for _ in range(12)][1:]
    (theirs, ours), ratio = medians(turns), statistics.median(own / peer for peer, own in turns)
    print(f"check on a small script, warm: {ours:.2f} s, or {ratio:.2f}× `import torch, triton` ({theirs:.2f} s)")
    with tempfile.TemporaryDirectory() as folder:
        loops = {"NUMBA_CACHE_DIR": f"{folder}/loops"}
        first, second = (whole(*check, TILESCOPE_CACHE=f"{folder}/{n}", **loops) for n in range(2))
    print(f"The first check on a machine: {first:.2f} s, or {first - second:.2f} s more than one that only compiles")
    print(f"tilescope --help: {whole('-m', 'tilescope', '--help'):.2f} s", flush=True)


def reruns():
    """Counts each command's runs over its whole time, with the start of its workers."""
    import tilescope

    commands = {
        "fuzz": lambda: len(tilescope.fuzz(corpus.case("latent/token_losses").fixed).trials),
        "explain": lambda: int(re.search(r"([\d,]+) experiments", explained().summary)[1].replace(",", "")),
    }
    explained = lambda: tilescope.explain(corpus.case("wrong_answers/layernorm_padded_variance").bug)
    for name, count in commands.items():
        count()  # fills the compile cache
        began = time.perf_counter()
        print(f"{name} on a small script: {count() / (time.perf_counter() - began):.0f} runs a second", flush=True)


def against_the_interpreter():
    print(
        "| Kernel | Interpreter | tilescope | torch | Speed-up | Time at 10× | Memory at 10× |",
        "|---" * 7 + "|",
        sep="\n",
    )
    ratios = []
    for name in NAMES:
        turns, megabytes = in_turns(name)
        large = in_child("tilescope", name, 10)
        ratios.append(statistics.median(peer / ours for peer, ours, _ in turns))
        times = " | ".join(f"{seconds * 1000:,.1f} ms" for seconds in medians(turns))
        growth = f"{large['growth']:.1f}× | {large['megabytes'] / megabytes:.1f}×"
        print(f"| {name} | {times} | {ratios[-1]:.0f}× | {growth} |", flush=True)
    print(f"\nGeometric mean of the speed-ups: {statistics.geometric_mean(ratios):.0f}×\n")


PARTS = {"production": at_production_sizes, "start": start_up, "reruns": reruns, "interpreter": against_the_interpreter}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS, help=f"some of {', '.join(PARTS)}")
    parser.add_argument("--child", nargs=3, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        tool, name, scale = args.child[0], args.child[1], int(args.child[2])
        print(json.dumps(against_torch(name, scale) if tool == "production" else measure(tool, name, scale)))
    for part in () if args.child else args.parts:
        PARTS[part]()


if __name__ == "__main__":
    main()
