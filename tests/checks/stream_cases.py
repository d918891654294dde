"""Work on several streams and in CUDA graphs, with and without the waits that it needs.

Each case takes a number that is new to it, and says whether its result is right. `stall` holds the current stream up,
so that a missing wait shows. `python tests/checks/stream_cases.py FILE` records which cases go wrong on a GPU.
"""

import json
import sys

import torch
import triton
import triton.language as tl
from torch import cuda

N = 256
CASES = {}


@triton.jit
def double(x, out, start, SIZE: tl.constexpr):
    i = start + tl.arange(0, SIZE)
    tl.store(out + i, 2 * tl.load(x + i))


@triton.jit
def count(total, value):
    tl.atomic_add(total, value)


@triton.jit
def publish(data, flag, value):
    tl.store(data, value)
    tl.atomic_xchg(flag, 1, sem="release")


@triton.jit
def consume(data, flag, out):
    while tl.atomic_add(flag, 0, sem="acquire") == 0:
        pass
    tl.store(out, tl.load(data))


def case(function):
    CASES[function.__name__] = function
    return function


def variants(**choices):
    def add(function):
        for name, choice in choices.items():
            CASES[f"{function.__name__}, {name}"] = lambda v, choice=choice: function(v, choice)
        return function

    return add


def stall():
    cuda._sleep(100_000_000)


def ready(*values, **options):
    """Tensors that every stream may use."""
    tensors = [torch.full((N,), value, **(options or {"device": "cuda"})) for value in values]
    cuda.synchronize()
    return tensors


def holds(tensor, value):
    cuda.synchronize()
    return bool((tensor == value).all())


def nothing(*args):
    pass


def through_a_third(side, x):
    (third := cuda.Stream()).wait_stream(cuda.current_stream())
    side.wait_stream(third)


def poll(side, x):
    event = cuda.current_stream().record_event()
    while not event.query():
        pass


@variants(
    no_wait=nothing,
    wait_stream=lambda side, x: side.wait_stream(cuda.current_stream()),
    the_wrong_way_round=lambda side, x: cuda.current_stream().wait_stream(side),
    wait_event=lambda side, x: side.wait_event(cuda.current_stream().record_event()),
    an_event_that_was_never_recorded=lambda side, x: side.wait_event(cuda.Event()),
    event_wait=lambda side, x: cuda.current_stream().record_event().wait(side),
    event_synchronize=lambda side, x: cuda.current_stream().record_event().synchronize(),
    through_a_third=through_a_third,
    polling=poll,
    synchronize=lambda side, x: cuda.synchronize(),
    stream_synchronize=lambda side, x: cuda.current_stream().synchronize(),
    synchronize_of_the_other=lambda side, x: side.synchronize(),
    item=lambda side, x: x[0].item(),
    cpu=lambda side, x: x.cpu(),
    tolist=lambda side, x: x.tolist(),
    repr=lambda side, x: repr(x),
    nonzero=lambda side, x: x.nonzero(),
    a_mask=lambda side, x: x[x > 0],
    unique=lambda side, x: x.unique(),
    equal=lambda side, x: torch.equal(x, x + 1),
    an_upload=lambda side, x: torch.ones(4).cuda(),
    a_new_tensor=lambda side, x: torch.tensor([1.0], device="cuda"),
    a_list_as_an_index=lambda side, x: x[[0, 1]],
    a_scalar_is_stored=lambda side, x: x.clone().__setitem__(0, 1.0),
    an_index_of_integers=lambda side, x: x[torch.arange(2, device="cuda")],
    a_sum=lambda side, x: x.sum(),
)
def a_side_stream_reads(v, between):
    (x, out), side = ready(0.0, 0.0), cuda.Stream()
    stall()
    x.fill_(v)
    between(side, x)
    with cuda.stream(side):
        double[(1,)](x, out, 0, N)
    return holds(out, 2 * v)


@variants(no_wait=nothing, wait_stream=lambda side: cuda.current_stream().wait_stream(side))
def a_side_stream_writes(v, between):
    (x, out), side = ready(v, 0.0), cuda.Stream()
    with cuda.stream(side):
        stall()
        double[(1,)](x, out, 0, N)
    between(side)
    return holds(out + 1, 2 * v + 1)


@variants(no_wait=nothing, wait_stream=lambda side: cuda.current_stream().wait_stream(side))
def an_input_is_overwritten(v, between):
    (x, out), side = ready(v, 0.0), cuda.Stream()
    with cuda.stream(side):
        stall()
        double[(1,)](x, out, 0, N)
    between(side)
    x.zero_()
    return holds(out, 2 * v)


@case
def an_event_is_recorded_too_early(v):
    (x, out), side = ready(v, 0.0), cuda.Stream()
    with cuda.stream(side):
        done = side.record_event()
        stall()
        double[(1,)](x, out, 0, N)
    done.wait()
    return holds(out.clone(), 2 * v)


@variants(apart=N // 2, overlapping=N // 2 - 1)
def two_kernels_share_a_tensor(v, start):
    (x, y, out), first, second = ready(v, -v, 0.0), cuda.Stream(), cuda.Stream()
    with cuda.stream(first):
        stall()
        double[(1,)](x, out, 0, N // 2)
    with cuda.stream(second):
        double[(1,)](y, out, start, N // 2)
    return holds(out[:start], 2 * v) and holds(out[start : start + N // 2], -2 * v)


@variants(apart=1, overlapping=2)
def two_ops_share_a_tensor(v, start):
    [x], side = ready(0.0), cuda.Stream()
    with cuda.stream(side):
        stall()
        x[::2].fill_(v)
    x[start::2].fill_(-v)
    return holds(x[start::2], -v)


@variants(apart=4, overlapping=3)
def rows_are_picked_by_index(v, start):
    [x], side, rows = ready(1.0), cuda.Stream(), torch.arange(8, device="cuda")
    cuda.synchronize()
    with cuda.stream(side):
        stall()
        x.index_fill_(0, rows[:4], v)
    picked = x[rows[start:]]
    return holds(picked, x[start:8])


@case
def both_only_read(v):
    (x, one, other), side = ready(v, 0.0, 0.0), cuda.Stream()
    with cuda.stream(side):
        stall()
        double[(1,)](x, one, 0, N)
    double[(1,)](x, other, 0, N)
    return holds(one, other)


@case
def both_add_atomically(v):
    [total], side = ready(0.0), cuda.Stream()
    with cuda.stream(side):
        stall()
        count[(1,)](total, v)
    count[(1,)](total, v)
    return holds(total[0], 2 * v)


@case
def a_flag_orders_two_kernels(v):
    (data, out), [flag], side = ready(0.0, 0.0), ready(0), cuda.Stream()
    with cuda.stream(side):
        stall()
        publish[(1,)](data, flag, v)
    consume[(1,)](data, flag, out)
    return holds(out[0], v)


@variants(
    no_wait=nothing,
    record_stream=lambda x, side: x.record_stream(side),
    wait_stream=lambda x, side: cuda.current_stream().wait_stream(side),
)
def an_input_is_freed(v, before):
    (x, out), side = ready(v, 0.0), cuda.Stream()
    with cuda.stream(side):
        stall()
        double[(1,)](x, out, 0, N)
    before(x, side)
    del x
    others = [torch.zeros(N, device="cuda") for _ in range(8)]
    return holds(out, 2 * v) and holds(others[0], 0)


@case
def a_temporary_of_the_side_stream_is_freed(v):
    (x, out), side = ready(v, 0.0), cuda.Stream()
    with cuda.stream(side):
        stall()
        double[(1,)](x + 1, out, 0, N)
    others = [torch.zeros(N, device="cuda") for _ in range(8)]
    return holds(out, 2 * v + 2) and holds(others[0], 0)


DOWNLOADS = {
    "to": lambda out, host: out.to("cpu", non_blocking=True),
    "to_pinned_memory": lambda out, host: host.copy_(out, non_blocking=True),
    "to_pageable_memory": lambda out, host: torch.zeros(N).copy_(out, non_blocking=True),
    "blocking": lambda out, host: host.copy_(out),
    "with_a_wait": lambda out, host: (out.to("cpu", non_blocking=True), cuda.current_stream().synchronize())[0],
}


@variants(**DOWNLOADS)
def the_host_reads_a_download(v, download):
    (x, out), [host] = ready(v, 0.0), ready(0.0, pin_memory=True)
    stall()
    double[(1,)](x, out, 0, N)
    return download(out, host).tolist() == [2 * v] * N


@variants(pinned=(True, nothing), pageable=(False, nothing), with_a_wait=(True, lambda: cuda.synchronize()))
def the_host_refills_an_upload(v, choice):
    [out], [host] = ready(0.0), ready(v, pin_memory=choice[0])
    stall()
    x = host.to("cuda", non_blocking=True)
    choice[1]()
    host.zero_()
    double[(1,)](x, out, 0, N)
    return holds(out, 2 * v)


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        double[(1,)](x, out := torch.empty_like(x), 0, N)
        return out

    @staticmethod
    def backward(ctx, gradient):
        return Doubled.forward(ctx, gradient.contiguous())


@case
def autograd_follows_the_streams_of_the_forward_pass(v):
    [x], side = ready(v), cuda.Stream()
    with cuda.stream(side):
        stall()
        loss = Doubled.apply(x.requires_grad_()).square().sum()
    loss.backward()
    return holds(x.grad.clone(), 8 * v)


@variants(no_wait=nothing, wait_stream=lambda side: cuda.current_stream().wait_stream(side))
def a_graph_is_replayed_on_a_side_stream(v, between):
    (x, out), side = ready(v, 0.0), cuda.Stream()
    with cuda.graph(captured := cuda.CUDAGraph()):
        double[(1,)](x, out, 0, N)
    with cuda.stream(side):
        stall()
        captured.replay()
    between(side)
    return holds(out.clone(), 2 * v)


@variants(no_wait=nothing, wait_stream=lambda side: cuda.current_stream().wait_stream(side))
def a_graph_has_two_branches(v, between):
    (x, y, out), side = ready(v, 0.0, 0.0), cuda.Stream()
    with cuda.graph(captured := cuda.CUDAGraph()):
        side.wait_stream(cuda.current_stream())
        with cuda.stream(side):
            stall()
            double[(1,)](x, y, 0, N)
        between(side)
        double[(1,)](y, out, 0, N)
        cuda.current_stream().wait_stream(side)
    captured.replay()
    return holds(out.clone(), 4 * v)


@variants(
    kept=lambda inputs: None,
    a_view_is_kept=lambda inputs: inputs.append(inputs.pop()[:1]),
    its_storage_is_kept=lambda inputs: inputs.append(inputs.pop().untyped_storage()),
    freed=lambda inputs: inputs.clear(),
    given_other_data=lambda inputs: setattr(inputs[0], "data", inputs[0].clone()),
    resized=lambda inputs: inputs[0].resize_(4 * N),
)
def a_graphs_input(v, change):
    inputs, [out] = ready(v), ready(0.0)
    with cuda.graph(captured := cuda.CUDAGraph()):
        double[(1,)](inputs[0], out, 0, N)
    change(inputs)
    others = [torch.zeros(N, device="cuda") for _ in range(64)]
    captured.replay()
    return holds(out, 2 * v) and holds(others[0], 0)


@case
def a_torch_op_of_a_graph_reads_freed_memory(v):
    x, out = ready(v, 0.0)
    with cuda.graph(captured := cuda.CUDAGraph()):
        double[(1,)](x + 1, out, 0, N)
    del x
    others = [torch.zeros(N, device="cuda") for _ in range(64)]
    captured.replay()
    return holds(out, 2 * v + 2) and holds(others[0], 0)


@case
def a_graph_keeps_its_pool(v):
    x, out = ready(v, 0.0)
    with cuda.graph(first := cuda.CUDAGraph()):
        double[(1,)](x + 1, between := torch.empty_like(x), 0, N)
    with cuda.graph(second := cuda.CUDAGraph(), pool=first.pool()):
        double[(1,)](between, out, 0, N)
    first.replay()
    del first, between
    others = [torch.zeros(N, device="cuda") for _ in range(64)]
    second.replay()
    return holds(out, 4 * v + 4) and holds(others[0], 0)


if __name__ == "__main__":
    publish[(1,)](*ready(0.0), *ready(0), 1.0)  # loading a kernel would wait for one that polls
    right = {}
    for number, (name, run) in enumerate(CASES.items()):
        right[name] = all([run(10.0 * number + attempt) for attempt in range(1, 5)][1:])  # the first compiles
        print(name, right[name], flush=True)
    source = {"card": cuda.get_device_name(), "torch": torch.__version__, "triton": triton.__version__}
    with open(sys.argv[1], "w") as file:
        json.dump({"source": source, "right": right}, file, indent=1)
