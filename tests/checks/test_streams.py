"""Races between streams, and CUDA graphs on freed memory, held against what a GPU did in stream_cases.json."""

import json
import threading
from pathlib import Path

import pytest
import stream_cases
import torch
import triton
import triton.language as tl
from stream_cases import N, double, holds, ready, stall
from support import assert_clean, assert_finds
from torch import cuda

pytestmark = pytest.mark.quick

RIGHT = json.loads(Path(stream_cases.__file__).with_suffix(".json").read_text())["right"]


@pytest.mark.parametrize("name", stream_cases.CASES)
def test_there_is_an_error_exactly_where_a_gpu_goes_wrong(checked, name):
    results = []
    report = checked(lambda: (double[(1,)](*ready(0.0, 0.0), 0, N), results.append(stream_cases.CASES[name](3.0))))
    if RIGHT[name]:
        assert_clean(report)
        assert results == [True]
    else:
        kind = "out-of-bounds" if "graphs_input" in name or "freed_memory" in name else "race"
        assert report.kinds == {kind} and report.exit_status() == 1 and not report.unchecked, str(report)


WRITERS = {
    "index_fill": lambda x, rows, v: x.index_fill_(0, rows, v),
    "index_put": lambda x, rows, v: x.index_put_((rows,), x.new_full((4,), v)),
    "index_add": lambda x, rows, v: x.index_add_(0, rows, x.new_full((4,), v), alpha=2),
    "scatter": lambda x, rows, v: x.scatter_(0, rows, v),
    "scatter_reduce": lambda x, rows, v: x.scatter_reduce_(0, rows, x.new_full((4,), v), "amax"),
    "masked_fill": lambda x, rows, v: x.masked_fill_(torch.arange(N, device="cuda") < 4, v),
}
READERS = {
    "index_fill": lambda x, rows: x[rows],
    "index_put": lambda x, rows: x.index_select(0, rows),
    "index_add": lambda x, rows: x.gather(0, rows),
    "scatter": lambda x, rows: torch.nn.functional.embedding(rows, x[:, None])[:, 0],
    "scatter_reduce": lambda x, rows: x.take(rows),
    "masked_fill": lambda x, rows: torch.index_select(x, 0, rows, out=x.new_empty(len(rows))),
}


def rows_are_picked_by_index(v, choice):
    [x], side, rows, (name, start) = ready(1.0), cuda.Stream(), torch.arange(8, device="cuda"), choice
    cuda.synchronize()
    with cuda.stream(side):
        stall()
        WRITERS[name](x, rows[:4], v)
    return holds(READERS[name](x, rows[start:]), x[start:8])


def batches_are_prefetched(v, recorded):
    batches, outs, side = ready(*(v + n for n in range(4)), pin_memory=True), ready(*[0.0] * 4), cuda.Stream()
    for batch, out in zip(batches, outs):
        with cuda.stream(side):
            x = batch.cuda(non_blocking=True)
        cuda.current_stream().wait_stream(side)
        if recorded:
            x.record_stream(cuda.current_stream())
        stall()
        double[(1,)](x, out, 0, N)
    return all(holds(out, 2 * (v + n)) for n, out in enumerate(outs))


def a_compiled_kernel_is_given_a_stream(v, waits):
    (x, out), side = ready(v, 0.0), cuda.Stream()
    compiled = double.warmup(x, out, 0, N, grid=(1,))
    with cuda.stream(side):
        stall()
    compiled[(1, 1, 1)](x, out, 0, N, stream=side.cuda_stream)
    if waits:
        cuda.current_stream().wait_stream(side)
    return holds(out.clone(), 2 * v)


# These were not recorded. Each is a variant of a recorded case, and says whether it should be right.
WAITS = {
    "item in inference mode": (lambda side, x: torch.inference_mode()(lambda: x[0].item())(), True),
    "cpu in inference mode": (lambda side, x: torch.inference_mode()(x.cpu)(), True),
    "a benchmark": (lambda side, x: triton.testing.do_bench(stream_cases.nothing), True),
    "repeat_interleave": (lambda side, x: x.repeat_interleave(x.long()), True),
    "a slice is filled": (lambda side, x: x.clone().__setitem__(slice(2), 1.0), False),
}
VARIANTS = {
    **{f"{name}, from {n}": (rows_are_picked_by_index, (name, n), n == 4) for name in WRITERS for n in (3, 4)},
    **{f"prefetched, {right}": (batches_are_prefetched, right, right) for right in (False, True)},
    **{f"given a stream, {right}": (a_compiled_kernel_is_given_a_stream, right, right) for right in (False, True)},
    **{name: (stream_cases.a_side_stream_reads, wait, right) for name, (wait, right) in WAITS.items()},
}


@pytest.mark.parametrize("case, choice, right", VARIANTS.values(), ids=VARIANTS)
def test_variants(checked, case, choice, right):
    results = []
    report = checked(lambda: (double[(1,)](*ready(0.0, 0.0), 0, N), results.append(case(3.0, choice))))
    assert (report.kinds, report.exit_status(), results) == (set() if right else {"race"}, int(not right), [True])


@pytest.mark.parametrize("forked", [False, True])
def test_a_stream_is_captured_only_once_it_has_waited_for_the_capture(checked, forked):
    def script():
        [total], side = ready(0.0), cuda.Stream()
        with cuda.graph(graph := cuda.CUDAGraph()):
            if forked:
                side.wait_stream(cuda.current_stream())
            with cuda.stream(side):
                stream_cases.count[(1,)](total.add_(1), 1.0)
            if forked:
                cuda.current_stream().wait_stream(side)
        assert holds(total[0], 0 if forked else 2)
        graph.replay()
        assert holds(total[0], 2)

    assert_clean(checked(script))


def test_a_race_names_both_lines_and_both_streams(checked):
    def script():
        (x, out), side = ready(1.0, 0.0), cuda.Stream()
        with cuda.stream(side):
            double[(1,)](x, out, 0, N)
        print(out)

    report = checked(script)
    finding = assert_finds(report, "race", "error", "print(out)")
    assert "double[(1,)]" in finding.related[0].code and "wait_stream" in finding.advice
    assert "on the default stream reads" in finding.message and "double on the stream from line" in finding.message


def test_a_store_that_changes_nothing_is_a_warning(checked):
    def script():
        x, out = ready(1.0, 0.0)
        for stream in (cuda.Stream(), cuda.Stream()):
            with cuda.stream(stream):
                double[(1,)](x, out, 0, N)

    report = checked(script)
    assert_finds(report, "race", "warning", "double[(1,)]")
    assert [launch["kinds"] for launch in report.launches] == [[], ["race"]]


BEFORE_ANY_STREAM = {
    "its stores are read": (lambda x, out: out[:4].clone(), 1),
    "other elements are read": (lambda x, out: out[N // 2 :].clone(), 0),
    "its input is read": (lambda x, out: x.clone(), 0),
    "its input is overwritten": (lambda x, out: x.zero_(), 1),
    "a part of its input is overwritten": (lambda x, out: x[-4:].zero_(), 2),
}


@pytest.mark.parametrize("use, status", BEFORE_ANY_STREAM.values(), ids=BEFORE_ANY_STREAM)
def test_a_launch_from_before_the_first_side_stream(checked, use, status):
    def script():
        x, out = ready(1.0, 0.0)
        double[(1,)](x, out, 0, N // 2)
        with cuda.stream(cuda.Stream()):
            use(x, out)

    assert checked(script).exit_status(strict=True) == status


def test_tracing_a_launch_does_not_repeat_its_effects(checked):
    def script():
        [total] = ready(0.0)
        with cuda.stream(cuda.Stream()):
            stream_cases.count[(3,)](total, 1.0)
            assert total[0].item() == 3

    assert_clean(checked(script))


def test_each_thread_has_its_own_current_stream(checked):
    def script(waits):
        (x, out), side = ready(1.0, 0.0), cuda.Stream()

        def work():
            cuda.set_stream(side)
            double[(1,)](x, out, 0, N)
            if waits:
                side.synchronize()

        (thread := threading.Thread(target=work)).start()
        thread.join()
        assert cuda.current_stream() == cuda.default_stream()
        out.sum().item()

    assert_clean(checked(script, True))
    assert_finds(checked(script, False), "race", "error", "out.sum()")


def test_work_is_finished_between_two_blocks(checked):
    kept = []

    def first():
        kept.extend([*ready(1.0, 0.0), cuda.Stream()])
        cuda.set_stream(kept[2])
        double[(1,)](*kept[:2], 0, N)

    assert_clean(checked(first))
    assert_clean(checked(lambda: double[(1,)](kept[1], kept[0], 0, N)))


def test_the_warm_up_and_capture_of_a_training_step_as_torch_documents_them(checked):
    def script():
        weight, [x] = torch.nn.Parameter(torch.ones(N, device="cuda")), ready(1.0)
        optimiser, side = torch.optim.SGD([weight], lr=0.5, momentum=0.5), cuda.Stream()

        def step():
            optimiser.zero_grad(set_to_none=True)
            stream_cases.Doubled.apply(x * weight).sum().backward()
            optimiser.step()

        side.wait_stream(cuda.current_stream())
        with cuda.stream(side):
            step()
        cuda.current_stream().wait_stream(side)
        with cuda.graph(graph := cuda.CUDAGraph()):
            step()
        x.copy_(torch.full((N,), 2.0))
        graph.replay()
        assert weight.tolist() == [1 - 1 - 2.5] * N

    assert_clean(checked(script))


@triton.jit
def ignores(unused, out):
    tl.store(out, 1.0)


def test_a_freed_argument_counts_only_if_the_kernel_accesses_it(checked):
    def script(position):
        tensors = ready(0.0, 0.0)
        with cuda.graph(graph := cuda.CUDAGraph()):
            ignores[(1,)](*tensors)
        del tensors[position]
        graph.replay()

    assert_clean(checked(script, 0))
    finding = assert_finds(checked(script, 1), "out-of-bounds", "error", "graph.replay()")
    assert "out to ignores" in finding.message and "ignores[(1,)]" in finding.related[0].code


def test_a_launch_keeps_no_tensor_alive(checked):
    def script():
        tensors = ready(0.0, 0.0)
        double[(1,)](*tensors, 0, N)
        before = cuda.memory_allocated()
        del tensors
        assert before - cuda.memory_allocated() >= 2 * N * 4

    assert_clean(checked(script))
