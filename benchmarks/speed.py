"""Times tilescope, with every default check on, beside Triton's interpreter and plain torch. See docs/benchmarks.md."""

import argparse
import contextlib
import io
import json
import os
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path

NAMES = ("add", "matmul", "attention", "softmax")
ONE_CORE = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


def median_seconds(function, repeats):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def measure(tool, name, scale):
    """In a process of its own, since the interpreter is chosen at import and peak memory never falls."""
    import torch
    from workloads import WORKLOADS

    import tilescope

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
        seconds = median_seconds(run, 3 if tool == "interpreter" or scale > 1 else 15)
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
    return {"seconds": seconds, "megabytes": peak / 1024, "growth": growth}


def resident(field):
    return next(int(line.split()[1]) for line in Path("/proc/self/status").read_text().splitlines() if field in line)


def against_torch(name, scale):
    """On all cores, in one process. The first launch also follows a sample of programs down to PTX."""
    import production
    import torch

    import tilescope

    make = getattr(production, name)
    torch.manual_seed(0)
    reference = make("cpu")[1]
    right, repeats = reference(), 200 if name == "small" else 3
    theirs = median_seconds(reference, repeats)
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
        ours = median_seconds(launch, repeats) if scale == 1 else None
    assert report.exit_status(strict=True) == 0, str(report)
    return {"torch": theirs, "first": first, "seconds": ours, "megabytes": added}


def at_production_sizes():
    print("| Launch | torch | tilescope | Times torch | First launch | Added memory |", "|---" * 6 + "|", sep="\n")
    ratios = []
    for name in ("product", "attention", "softmax_in_place", "recurrence"):
        got = in_child("production", name)
        ratios.append(got["seconds"] / got["torch"])
        times = f"{got['torch']:.2f} s | {got['seconds']:.2f} s | {ratios[-1]:.1f}× | {got['first']:.1f} s"
        print(f"| {name} | {times} | {got['megabytes']:,.0f} MB |", flush=True)
    print(f"\nGeometric mean: {statistics.geometric_mean(ratios):.1f}× torch")
    print(f"A small, warm launch: {in_child('production', 'small')['seconds'] * 1000:.2f} ms", flush=True)
    print(f"In place at ten times the rows: {in_child('production', 'softmax_in_place', 10)['megabytes']:,.0f} MB\n")


def in_child(tool, name, scale=1):
    environment = {
        **os.environ,
        **({} if tool == "production" else ONE_CORE),
        "TRITON_INTERPRET": str(int(tool == "interpreter")),
        "TILESCOPE_QUIET": "1",
    }
    command = [sys.executable, __file__, "--child", tool, name, str(scale)]
    return json.loads(subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout)


def start_up():
    tool, script = (
        Path(sys.executable).with_name("tilescope"),
        Path(__file__).parents[1] / "tests/cases/gemm_alpha_beta/fixed.py",
    )
    commands = {
        "import torch, triton": [sys.executable, "-c", "import torch, triton"],
        "tilescope check, a small script": [tool, "check", script],
        "tilescope --help": [tool, "--help"],
    }
    for name, command in commands.items():
        run = lambda command=command: subprocess.run(command, check=True, capture_output=True)
        run()
        print(f"{name}: {median_seconds(run, 5):.2f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--child", nargs=3, help=argparse.SUPPRESS)
    if child := parser.parse_args().child:
        tool, name, scale = child[0], child[1], int(child[2])
        print(json.dumps(against_torch(name, scale) if tool == "production" else measure(tool, name, scale)))
        return
    at_production_sizes()
    print(
        "| Kernel | Interpreter | tilescope | torch | Speed-up | Time at 10× | Memory at 10× |",
        "|---" * 7 + "|",
        sep="\n",
    )
    ratios = []
    for name in NAMES:
        peer, ours, plain = (in_child(tool, name) for tool in ("interpreter", "tilescope", "torch"))
        large = in_child("tilescope", name, 10)
        ratios.append(peer["seconds"] / ours["seconds"])
        times = " | ".join(f"{result['seconds'] * 1000:,.1f} ms" for result in (peer, ours, plain))
        growth = f"{large['growth']:.1f}× | {large['megabytes'] / ours['megabytes']:.1f}×"
        print(f"| {name} | {times} | {ratios[-1]:.0f}× | {growth} |", flush=True)
    print(f"\nGeometric mean of the speed-ups: {statistics.geometric_mean(ratios):.0f}×\n")
    start_up()


if __name__ == "__main__":
    main()
