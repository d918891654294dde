"""Scripts that are written for CUDA run unchanged."""

import copy

import pytest
import torch
import torch.utils.checkpoint
import triton
import triton.language as tl
from support import assert_clean, assert_finds, empty, expect, gpu, zeros

import tilescope

pytestmark = pytest.mark.quick


@triton.jit
def scale(x, out, n, factor, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i, mask=i < n) * factor, mask=i < n)


def scaled(x, factor):
    assert x.is_cuda and x.device == triton.runtime.driver.active.get_active_torch_device()
    out = torch.empty_like(x)
    with torch.cuda.device(x.device):
        scale[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](x.contiguous(), out, x.numel(), factor, BLOCK=64)
    return out


class Triple(torch.autograd.Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type="cuda")
    def forward(ctx, x):
        return scaled(x, 3.0)

    @staticmethod
    @torch.amp.custom_bwd(device_type="cuda")
    def backward(ctx, gradient):
        return scaled(gradient.contiguous() + torch.zeros(1, device="cuda"), 3.0)


def test_autograd_modules_and_optimisers(checked):
    def script():
        layer = torch.nn.Linear(5, 7).cuda()
        twin, x = copy.deepcopy(layer).to("cuda:0"), gpu(4, 5)
        torch.utils.checkpoint.checkpoint(Triple.apply, layer(x), use_reentrant=False).sum().backward()
        (3 * twin(x)).sum().backward()
        assert layer.weight.grad.is_cuda and twin.weight.is_cuda
        torch.testing.assert_close(layer.weight.grad, twin.weight.grad)
        torch.optim.AdamW(layer.parameters()).step()
        assert not torch.equal(layer.weight, twin.weight)
        with torch.autocast("cuda", dtype=torch.bfloat16):
            assert Triple.apply(layer(x)).dtype == torch.bfloat16

    report = checked(script)
    assert_clean(report)
    assert len(report.launches) >= 3


def test_a_checkpoint_recomputes_what_torchs_own_ops_saved(checked):
    def script():
        x = gpu(16).requires_grad_()
        torch.utils.checkpoint.checkpoint(lambda x: Triple.apply(x).sin(), x, use_reentrant=False).sum().backward()
        torch.testing.assert_close(x.grad, 3 * (3 * x).cos())

    assert_clean(checked(script))


@pytest.mark.parametrize("devices", [None, "cuda"])
def test_custom_ops(checked, devices):
    def script():
        @torch.library.custom_op(f"tests::halve_{devices}", mutates_args=(), device_types=devices)
        def halve(x: torch.Tensor, n: int) -> torch.Tensor:
            assert x.is_cuda
            out = torch.empty(8, device="cuda")
            scale[(1,)](x, out, n, 0.5, 8)
            return out

        x = gpu(8)
        assert torch.equal(halve(x, 8), x / 2) and halve(x, 8).is_cuda
        halve(x, 7).sum().item()

    assert_finds(checked(script), "uninitialised", "error", "halve(x, 7)")


def test_triton_op_and_a_chosen_attention_backend(checked):
    def script():
        @torch.library.triton_op("tests::triple", mutates_args=())
        def triple(x: torch.Tensor) -> torch.Tensor:
            out = torch.empty_like(x)
            torch.library.wrap_triton(scale)[(1,)](x, out, 8, 3.0, 8)
            return out

        x = gpu(8)
        assert torch.equal(triple(x), 3 * x)
        q = x.reshape(1, 1, 1, 8)  # one key, so attention returns its value
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.EFFICIENT_ATTENTION):
            assert torch.equal(torch.nn.functional.scaled_dot_product_attention(q, q, q), q)

    report = checked(script)
    assert_clean(report)
    assert len(report.launches) == 1


def test_moving_copies_as_it_would(checked):
    def script():
        host = torch.ones(8).pin_memory()
        moved = host.cuda(non_blocking=True)
        back = moved.cpu()
        assert moved.cuda() is moved and moved.to("cuda", torch.float32) is moved
        scale[(1,)](moved, moved, 8, 2.0, 8)
        assert (host.sum(), back.sum(), moved.sum()) == (8, 8, 16)
        assert [t.device.type for t in (host, back, moved[2:], moved + 1, host.to(moved), host.to(0))] == [
            "cpu"
        ] * 2 + ["cuda"] * 4
        made = [torch.as_tensor(host.numpy(), device="cuda"), moved.new_tensor([1]), torch.arange(3, device=0)]
        with torch.device("cuda"):
            made.append(torch.eye(2))
        torch.set_default_device("cuda")
        made.append(torch.rand(2, generator=torch.Generator(device="cuda")))
        assert all(tensor.is_cuda for tensor in made) and not torch.zeros_like(moved, device="cpu").is_cuda
        assert torch.mm(*[gpu(4, 4, dtype=torch.half)] * 2, out_dtype=torch.float32).dtype == torch.float32

    assert_clean(checked(script))


def test_queries_streams_events_and_benchmarks(checked, capsys):
    def script():
        assert torch.cuda.is_available() and torch.cuda.get_device_capability() == (8, 6)
        assert torch.cuda.get_device_properties(0).multi_processor_count == 82
        assert triton.runtime.driver.active.get_current_target().arch == 86
        start, end, stream = torch.cuda.Event(enable_timing=True), torch.cuda.Event(True), torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            start.record()
            assert len(triton.testing.do_bench(lambda: scaled(gpu(9), 2.0), quantiles=[0.2, 0.5, 0.8])) == 3
            end.record(stream)
        torch.cuda.synchronize()
        assert start.elapsed_time(end) > 0

    assert len(checked(script, arch="sm86").launches) == 1
    assert "timing means nothing" in capsys.readouterr().err


def test_a_compiled_kernel_can_be_launched_again(checked):
    def script():
        x, out = gpu(8), empty(8)
        compiled = scale.warmup(x, out, 8, 2.0, BLOCK=8, grid=(1,))
        assert "tt.load" in compiled.asm["ttir"] and compiled.metadata.num_warps == 4
        compiled[(1, 1, 1)](x, out, 8, 5.0, 8)
        assert torch.equal(out, x * 5)

    assert_clean(checked(script))


@triton.autotune([triton.Config({"BLOCK": size}) for size in (4, 16, 64)], key=[], restore_value=["x"])
@triton.heuristics({"STEP": lambda args: args["BLOCK"] // 16})
@triton.jit
def tuned(x, fresh, BLOCK: tl.constexpr, STEP: tl.constexpr):
    tl.static_assert(BLOCK > 4)
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + i, tl.load(x + i) + STEP)
    tl.store(fresh + i, 1.0)


def test_autotuning_takes_the_first_config_that_fits_and_checks_the_others(checked):
    def script():
        x, fresh = zeros(48), empty(48)
        tuned[lambda meta: (triton.cdiv(48, meta["BLOCK"]),)](x, fresh)
        assert x.tolist() == fresh.tolist() == [1] * 48 and tuned.best_config.kwargs == {"BLOCK": 16}

    assert_finds(checked(script), "out-of-bounds", "error", "tl.load(x + i)")


def test_torch_is_put_back_afterwards():
    before = dict(vars(torch.cuda)), torch.Generator, triton.JITFunction.run
    with pytest.raises(ZeroDivisionError), tilescope.checking() as report:
        tensor = gpu(3)
        raise ZeroDivisionError
    assert (dict(vars(torch.cuda)), torch.Generator, triton.JITFunction.run) == before and not tensor.is_cuda
    assert report.exit_status() == 2 and "stopped early" in str(report)


class Foreign:
    """All that Triton asks of a pointer argument."""

    def __init__(self, tensor, offset=0):
        self.dtype, self.data_ptr = tensor.dtype, lambda: tensor.data_ptr() + offset * tensor.element_size()


@triton.jit
def backwards(last, out, n):
    i = tl.arange(0, 8)
    tl.store(out + i, tl.load(last - i, mask=i < n), mask=i < n)


@pytest.mark.parametrize("n, expected", [(6, None), (7, ("out-of-bounds", "error", "last - i"))])
def test_any_object_with_a_data_pointer(checked, n, expected):
    def script():
        x, out = gpu(6), empty(n)
        backwards[1, 1, 1, 1](Foreign(x, 5), Foreign(out), n)
        assert torch.equal(out[:6], x.flip(0))

    expect(checked(script), expected)


@triton.jit
def opaque_fill(table):
    i = tl.arange(0, 8)
    lane = tl.inline_asm_elementwise("mov.u32 $0, %laneid;", "=r,r", [i], tl.int32, True, 1)
    tl.store(tl.load(table).to(tl.pointer_type(tl.int32)) + i, lane)


def test_an_unchecked_launch_may_have_written_through_a_table(checked):
    def script():
        out = empty(8, dtype=torch.int32)
        opaque_fill[(1,)](torch.tensor([out.data_ptr()], device="cuda"))
        out.sum().item()

    report = checked(script)
    assert report.exit_status() == 2 and not report.findings


class OwnTuner(triton.runtime.Autotuner):
    def run(self, *args, **kwargs):
        self.nargs = dict(zip(self.arg_names, args))
        best = min(self.configs, key=lambda config: self._bench(*args, config=config, **kwargs))
        return self.fn.run(*args, **kwargs, **best.all_kwargs())


def test_an_autotuner_with_a_run_of_its_own(checked):
    def script():
        x, tuner = zeros(48), OwnTuner(tuned.fn, tuned.arg_names, tuned.configs, [], None, ["x"])
        tuner[lambda meta: (triton.cdiv(48, meta["BLOCK"]),)](x, empty(48))
        assert x.tolist() == [1] * 48

    assert_finds(checked(script), "out-of-bounds", "error", "tl.load(x + i)")


def test_the_default_generator_has_a_seed_and_an_offset(checked):
    def script():
        torch.manual_seed(7)
        generator = torch.cuda.default_generators[0]
        state = generator.get_state()
        state.view(torch.int64)[1] += 12
        generator.set_state(state)
        assert torch.cuda.get_rng_state().view(torch.int64).tolist() == [7, 12] and generator.get_offset() == 12
        torch.manual_seed(8)
        assert (torch.cuda.initial_seed(), generator.get_offset()) == (8, 0)

    checked(script)
