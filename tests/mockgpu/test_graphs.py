"""CUDA graphs, and launches that go through torch.library."""

import copy
import json
from pathlib import Path

import gpu_interface
import pytest
import torch
import triton
import triton.language as tl
from support import assert_clean, gpu

pytestmark = pytest.mark.quick


@triton.jit
def add(x, out, n, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i, mask=i < n) + 1, mask=i < n)


def added(x, n=None):
    out = torch.empty_like(x)
    add[(1,)](x, out, n or x.numel(), 64)
    return out


class Added(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return added(x)

    @staticmethod
    def backward(ctx, gradient):
        return added(gradient.contiguous()) - 1


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_a_replay_repeats_the_device_work_and_nothing_else(checked, mode):
    def script():
        x, total, scale, host = gpu(4, 8), torch.zeros(8, device="cuda"), torch.tensor(2.0), torch.zeros(2)

        def step():
            y = added(x.t().reshape(4, 8) * scale)
            picked = y[y.argsort(0)[:, 0]] // (y.long().abs() + 1)
            total.add_(picked.sum(0) + torch.ones(8, device="cuda"))
            host.add_(1)
            return picked, torch.nn.functional.one_hot(y.argmax(1), 8)

        graph = torch.cuda.CUDAGraph()
        with mode(), torch.cuda.graph(graph):
            assert torch.cuda.is_current_stream_capturing()
            static = step()
        assert not total.any() and not torch.cuda.is_current_stream_capturing()
        for _ in range(2):
            x.normal_()
            total.zero_()
            scale.fill_(5)  # it went by value
            graph.replay()
            once = total.clone()
            scale.fill_(2)
            torch.testing.assert_close(static, step())
            torch.testing.assert_close(total, 2 * once)
        assert static[0].is_cuda and host[0] == 3

    report = checked(script)
    assert_clean(report)
    assert len(report.launches) == 4


def test_each_replay_is_checked_on_the_values_of_the_day(checked):
    @triton.jit
    def pick(x, index, out):
        tl.store(out, tl.load(x + tl.load(index)))

    def script(last):
        x, index, out = gpu(8), torch.zeros(1, dtype=torch.int32, device="cuda"), gpu(1)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            pick[(1,)](x, index + 1, out)
        for value in (0, last):
            index.fill_(value)
            graph.replay()

    assert_clean(checked(script, 6))
    assert checked(script, 7).kinds == {"out-of-bounds"}


def test_a_result_is_unwritten_until_the_first_replay(checked):
    def script():
        x = gpu(8)
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            y = x * 2
        print(added(y))

    assert checked(script).kinds == {"uninitialised"}


def test_what_a_gpu_captures_is_captured_and_reading_values_is_not(checked):
    recorded = json.loads(Path(gpu_interface.__file__).with_suffix(".json").read_text())["capturable"]
    uploads = {"torch.ones(4).cuda()", "torch.tensor([1.0], device='cuda')", "x.__setitem__(0, 1.0)"}  # let through
    found = {}
    checked(lambda: found.update({line: gpu_interface.capturable(line) for line in recorded}))
    assert found == {line: works or line in uploads for line, works in recorded.items()}


def test_graphed_callables_train_like_the_module(checked):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.norm = torch.nn.Linear(8, 8), torch.nn.LayerNorm(8)

        def forward(self, x):
            return self.norm(Added.apply(self.layer(x)))[:, [0, 0, 3]].max(0).values

    def script():
        model = Model().cuda()
        twin = copy.deepcopy(model)
        graphed = torch.cuda.make_graphed_callables(model, (gpu(4, 8),), num_warmup_iters=1)
        for x in (gpu(4, 8), gpu(4, 8)):
            for each in (graphed, twin):
                each.zero_grad()
                each(x).square().sum().backward()
            torch.testing.assert_close(model.layer.weight.grad, twin.layer.weight.grad)
        assert triton.testing.do_bench_cudagraph(lambda: added(x)) == 1.0

    assert_clean(checked(script))


@pytest.mark.parametrize("in_an_op", [False, True])
def test_a_wrapped_autotuned_kernel_is_checked_and_captured(checked, in_an_op):
    tuned = triton.autotune([triton.Config({"BLOCK": 64}), triton.Config({"BLOCK": 128})], key=[])(add)

    def plus_one(x: torch.Tensor, n: int) -> torch.Tensor:
        out = torch.empty_like(x)
        torch.library.wrap_triton(tuned)[lambda meta: (1,)](x, out, n)
        return out

    call = torch.library.triton_op("graphs::plus_one", plus_one, mutates_args=()) if in_an_op else plus_one

    def script():
        x = gpu(32)
        assert torch.equal(call(x, 32), x + 1)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            y = call(x, 32)
        x.normal_()
        graph.replay()
        assert torch.equal(y, x + 1)

    assert_clean(checked(script, all_configs=True))
    assert "out-of-bounds" in checked(lambda: call(gpu(32), 48)).kinds
    assert torch._library.triton.is_wrap_triton_enabled()
