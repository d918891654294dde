"""Lines of torch whose outcome differs between the CPU and CUDA. `python tests/mockgpu/cuda_cases.py FILE` records a GPU's."""

# ruff: noqa: E501

import copy
import io
import json
import multiprocessing
import pickle
import sys
import warnings

import numpy as np
import torch

FLOATS = ("float16", "bfloat16", "float32", "float64", "float8_e4m3fn", "float8_e5m2", "complex64")
INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")
SIZES = (0.5, 1.5, 127.9, 128, 200, 256, 300, 32768, 40000, 65536, 7e4, 2.0**31, 3e9, 2.0**32, 5e9, 2.0**63, 1e19, 1e30)
EDGES = [float("nan"), *(sign * size for size in (*SIZES, float("inf")) for sign in (1, -1))]


def edges(name):
    """Clamped for 8-bit floats, which releases of torch saturate differently."""
    values, dtype = torch.tensor(EDGES, dtype=torch.float64), getattr(torch, name)
    return (values.clamp(-448, 448) if dtype.itemsize == 1 else values).to(dtype).cuda()


def wave(*shape, dtype=torch.float32, step=1.7):
    return (torch.arange(int(np.prod(shape))) * step).sin().reshape(shape).to(dtype).cuda()


def reloaded(value, zipped=True, **options):
    torch.save(value, file := io.BytesIO(), _use_new_zipfile_serialization=zipped)
    return torch.load(io.BytesIO(file.getvalue()), **options)


def attention(name, *options, queries=8, **named):
    """The result, the logarithms of the sums and the gradients of one of CUDA's fused attentions."""
    inputs = [wave(1, 2, n, 8, dtype=torch.half, step=step) for n, step in ((queries, 1.7), (8, 0.3), (8, 2.9))]
    op = getattr(torch.ops.aten, f"_scaled_dot_product_{name}_attention")
    out, sums, *_ = op(*(tensor.requires_grad_() for tensor in inputs), *options, **named)
    gradients = torch.autograd.grad(out, inputs, wave(*out.shape, dtype=torch.half))
    return out[0, 1, :, 3], out.stride(), sums.shape, sums[0, 1, :queries], [each[0, 1, :, 3] for each in gradients]


class Mixing(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, device):
        ctx.device = device
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        return gradient * torch.full((4,), 2.0, device=ctx.device), None


def gradient_of(function, device):
    function(leaf := torch.ones(4, device=device, requires_grad=True)).sum().backward()
    return leaf.grad, leaf.grad.device


CASTS = [f"edges({source!r}).to(torch.{target})" for source in FLOATS for target in INTEGERS]
# `x` holds four floats, `i` four integers, and `big` floats that no int32 holds. The last expression is the outcome.
LINES = """
big.int(); big.type(torch.int32)
big.to("cpu", torch.int32)
y = big.to("cpu", torch.int32, non_blocking=True); cuda.synchronize(); y
big.cpu().to("cuda", torch.int32)
big.cpu().to("cuda", torch.int32, non_blocking=True)
i.int().copy_(big)
i.int().copy_(big.cpu())
i.int().cpu().copy_(big)
y = i.int(); y[:] = big[0]; y
y = i.int(); torch._foreach_copy_([y], [big]); y
big.type_as(i.int())
torch.tensor([3e9], device="cuda").int()
big[:1].sum(dtype=torch.int32)
[(i.to(t) - 1) // 0 for t in (torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64)]
[(i.to(t) - 1) // (0 * i.to(t)) for t in (torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64)]
[(i.to(t) - 1) % (0 * i.to(t)) for t in (torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64)]
[(i.to(t) - 1).fmod(0 * i.to(t)) for t in (torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64)]
[(i.to(t) - 1).div(0 * i.to(t), rounding_mode="trunc") for t in (torch.int8, torch.uint8, torch.int32, torch.int64)]
torch.where(i > 0, 12 // i, 0), torch.where(i > 0, 13 % i, 0)
[torch.histc(i.to(t), 3, 0, 3) for t in (torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64)]
torch.histc(i * 5, 4), torch.histc(i.int(), 2, 1, 2).dtype, torch.histc(0 * i, 3), torch.histc(0 * i + 7, 4)
torch.histc(torch.arange(64, device="cuda"), 7, 0, 63), torch.histc(i, 4, 0, 4, out=i.clone())
torch.histc(x.half(), 3)
torch.histogram(x, 3)
(i > 0).abs(), (i > 0).reshape(2, 2).trace()
F.avg_pool3d(wave(1, 2, 2, 2, dtype=torch.half), 2), F.avg_pool3d(wave(1, 2, 2, 2, dtype=torch.bfloat16), 2).dtype
F.interpolate(wave(1, 1, 4, 4, dtype=torch.half), 2, mode="bilinear", antialias=True)
F.multi_margin_loss(x.half()[None], i[:1]), F.multilabel_margin_loss(x.half()[None], i[None] - 1 + (i == 0))
x.half().round(decimals=1), (x.half() + 2).polygamma(1), F.rrelu(x.half(), training=True).dtype
torch.view_as_real(torch.fft.rfft(x.half())), torch.fft.irfft(torch.fft.rfft(x.half())), torch.fft.fft(x.half()).dtype
torch.fft.rfft(x.bfloat16())
torch.view_as_real(x.cfloat().nansum())
torch.cdist(x.half()[None], x.half()[None])
torch.linalg.inv(x.half().reshape(2, 2))
i.reshape(2, 2) @ i.reshape(2, 2)
i @ i
i.reshape(2, 2).int() @ i[:2].int()
torch.bmm(i.reshape(1, 2, 2), i.reshape(1, 2, 2))
torch.einsum("ij,jk->ik", i.reshape(2, 2), i.reshape(2, 2))
torch.einsum("i,j->ij", i, i), torch.outer(i, i)
F.linear(i.reshape(2, 2), i.reshape(2, 2), i[:2])
F.conv1d(i[None, None], i[None, None])
F.max_pool2d(i.reshape(1, 2, 2), 2)
F.avg_pool2d(i.reshape(1, 2, 2), 2)
torch._int_mm(*[torch.ones(32, 32, dtype=torch.int8, device="cuda")] * 2)[0, :2]
torch.mm(*[x.half().reshape(2, 2)] * 2, out_dtype=torch.float32)
a = wave(16, 16, dtype=torch.float8_e4m3fn); torch._scaled_mm(a, a.T, wave(16, 1), wave(1, 16), out_dtype=BF)[1, :4]
a = wave(2, 16, 16, dtype=BF); torch._grouped_mm(a[0], a.mT, offs=(i[1:3] * 8).int())[::5, 0]
y, r = aten._fused_rms_norm(x[None], [4], x, 1e-5); y, r
aten._fused_rms_norm_backward(x[None], x[None] + 1, [4], x[None, 1:2], x, [True, True])
aten.cudnn_batch_norm(wave(2, 4, 1, 1), x, x, x.clone(), x.abs(), True, 0.1, 1e-5)[:3]
aten._fused_dropout(x, 1.0)[0]
attention("flash")
attention("flash", 0.0, True, scale=0.5)
attention("efficient", None, True)
attention("efficient", None, True, 0.0, True, queries=4)
attention("efficient", wave(1, 2, 8, 8, dtype=torch.half), True)
attention("cudnn", None, True, 0.0, True)
attention("flash", 0.0, True, queries=4)
x.numpy()
np.asarray(x)
np.testing.assert_allclose(x, x)
np.array([x[0], x[1]])
x.numpy(force=True).tolist(), x.cpu().numpy().tolist()
x.numpy(force=True)[:] = 7; x
x.requires_grad_().numpy()
repr(i), f"{i[1]}", repr(torch.nn.Parameter(i.float()))
reloaded(x).device, reloaded(x, zipped=False).device, reloaded(x.cpu()).device, reloaded(x)
[reloaded(x.cpu(), map_location=to).device for to in ("cuda", "cuda:0", x.device, {"cpu": "cuda:0"})]
reloaded(x.cpu(), map_location=lambda storage, place: storage.cuda()).device
reloaded(x, map_location=lambda storage, place: storage).device, reloaded(x, map_location="cpu").device
a, b = reloaded([x, x[2:]]); a.zero_(); b, b.device
reloaded(torch.nn.Linear(2, 2).cuda().state_dict())["bias"].device, reloaded(x[:0]).device
reloaded(x, map_location="cpu") + x
reloaded(x, map_location="meta").device
pickle.loads(pickle.dumps(x)).device, copy.copy(x).device, copy.deepcopy(torch.nn.Parameter(x)).device
x.untyped_storage().device, x.untyped_storage().is_cuda, x.untyped_storage().cpu().device
torch.empty(0, device="cuda").set_(x.untyped_storage().clone()).device, torch.UntypedStorage(8, device="cuda").device
x.type(), x.cpu().type(), i.type(x.type()).device, x.type("torch.FloatTensor").device, x.type(torch.half).device
x.cpu().type(cuda.HalfTensor).type(), x.cpu().type("torch.cuda.LongTensor").device, x.type(torch.LongTensor).device
cuda.FloatTensor([1, 2]), cuda.FloatTensor(2, 3).shape, cuda.LongTensor(2).zero_().device, cuda.IntTensor().shape
cuda.FloatTensor(x.shape).shape, cuda.FloatTensor(np.ones(2)).device, cuda.FloatTensor(x).device, cuda.FloatTensor.dtype
isinstance(x, cuda.FloatTensor), isinstance(i, cuda.FloatTensor), isinstance(x.cpu(), cuda.FloatTensor)
isinstance(x, torch.FloatTensor)
torch.set_default_tensor_type(cuda.FloatTensor); d = torch.ones(1).device; torch.set_default_tensor_type(HOST); d
x.new(2, 3).device, x.new([1, 2]).device, x.new().device, x.new_zeros(2).device
all(t.data_ptr() % 512 == 0 for n in range(1, 9) for t in (x + n, x.cpu().cuda(), x.new_empty(n), x.new_empty(n << 24)))
y = x + 1; y.untyped_storage().data_ptr() == y.data_ptr() == y[1:].data_ptr() - 4
y = x + 1; y.data_ptr(); y.resize_(400); y.data_ptr() % 512, y[:4]
torch.get_device_module().__name__, torch.get_device_module(x.device).__name__, torch._C._get_accelerator()
torch.accelerator.current_accelerator(), torch.accelerator.is_available(), torch.accelerator.device_count()
torch.accelerator.current_stream().stream_id == cuda.current_stream().stream_id
torch.accelerator.set_stream(s := torch.Stream()); cuda.current_stream().stream_id == s.stream_id != 0
torch.accelerator.get_device_capability()
cuda.is_bf16_supported(), cuda.is_bf16_supported(including_emulation=False), cuda.has_half
torch.backends.cuda.is_built(), torch.backends.cudnn.is_available(), torch.backends.cudnn.version() > 9000
torch.backends.cuda.is_flash_attention_available(), torch.backends.cuda.flash_sdp_enabled()
torch.backends.cudnn.benchmark = False; torch.backends.cuda.matmul.allow_tf32 = False; cuda.tunable.is_enabled()
torch.nn.LSTM(4, 2).cuda()(x[None])[0].device, torch.nn.Conv1d(1, 1, 2).cuda()(x[None]).device
s = cuda.Stream(); s == s, s == cuda.current_stream(), cuda.current_stream() == cuda.default_stream(), s.device
s = cuda.Stream(); cuda.set_stream(s); cuda.current_stream() == s, s.cuda_stream != 0, cuda.default_stream().cuda_stream
s = cuda.Stream(); cuda.set_stream(s); torch._C._cuda_getCurrentRawStream(0) == s.cuda_stream
s = cuda.Stream(priority=-1); s.priority, cuda.ExternalStream(s.cuda_stream).cuda_stream == s.cuda_stream
s = cuda.Stream(); cuda.get_stream_from_external(s.cuda_stream, 0).cuda_stream == s.cuda_stream
x.record_stream(cuda.Stream()), aten.record_stream(x, cuda.current_stream())
x.cpu().record_stream(cuda.Stream())
a, b = cuda.Event(), cuda.Event(); a.record(); b.record(); b.synchronize(); a.elapsed_time(b)
a, b = cuda.Event(True), cuda.Event(True); a.record(); a.elapsed_time(b)
a, b = cuda.Event(True), cuda.Event(True); a.record(); b.record(); b.synchronize(); a.elapsed_time(b) >= 0
y = x.to("cpu", non_blocking=True); cuda.synchronize(); y.is_pinned(), x.cpu().is_pinned()
x.pin_memory()
[batch.is_pinned() for batch in torch.utils.data.DataLoader(x.cpu(), 2, pin_memory=True)]
n = cuda.memory_allocated(); y = x.new_empty(1000); m = cuda.memory_allocated(); del y; m - n, cuda.memory_allocated() - n
cuda.reset_peak_memory_stats(); n = cuda.memory_allocated(); x.new_ones(1000); cuda.max_memory_allocated() - n
cuda.memory_stats()["allocated_bytes.all.peak"] == cuda.max_memory_allocated() <= cuda.max_memory_reserved()
cuda.caching_allocator_delete(p := cuda.caching_allocator_alloc(64)); p % 512
c = cuda.use_mem_pool(pool := cuda.MemPool()); c.__enter__(); y = x + 1; c.__exit__(None, None, None); y, len(pool.id)
cuda.memory._record_memory_history(); s = cuda.memory._snapshot(); cuda.memory._record_memory_history(None); sorted(s)
cuda.can_device_access_peer(0, 0), type(cuda.get_gencode_flags()).__name__, cuda.seed(), cuda.seed_all()
cuda.random.manual_seed(5); cuda.random.initial_seed(), cuda.random.get_rng_state().shape
c = torch.random.fork_rng(); c.__enter__(); a = torch.rand_like(x); c.__exit__(None, None, None); a == torch.rand_like(x)
s = cuda.get_rng_state(); a = torch.rand_like(x); cuda.set_rng_state(s); a == torch.rand_like(x)
c = cuda._DeviceGuard(0); c.__enter__(); c.__exit__(None, None, None); cuda._exchange_device(0), cuda.device(0).idx
torch._C._cuda_getDevice(), torch._C._cuda_getDeviceCount(), torch._C._cuda_clearCublasWorkspaces()
guards._empty_strided_cuda((2, 3), (1, 2), torch.half).device, guards._empty_strided_cpu_pinned((2,), (1,), BF).is_pinned()
guards._reinterpret_tensor(x, (2,), (1,), 2), guards._reinterpret_tensor(x, (2,), (1,), 2).device
guards._empty_strided_cpu((4,), (1,), torch.float32).zero_() + x
cuda.nvtx.range_end(cuda.nvtx.range_start("a")), cuda.nvtx.mark("b"), cuda.nvtx.range("c")(lambda: 3)()
cuda.profiler.start(), cuda.profiler.stop(), cuda.profiler.profile()(lambda: 3)()
cuda.check_error(cuda.cudart().cudaProfilerStart()), int(cuda.cudart().cudaProfilerStop())
c = torch.autograd.profiler.emit_nvtx(); c.__enter__(); y = x + 1; c.__exit__(None, None, None); y
p = profile(activities=[ACTIVITY.CPU, ACTIVITY.CUDA]); p.start(); x + 1; p.stop(); "add" in p.key_averages().table("cuda_time_total")
p = profile(activities=[ACTIVITY.CUDA], profile_memory=True); p.start(); x + 1; p.stop(); type(p.key_averages().table()).__name__
p = torch.autograd.profiler.profile(use_device="cuda"); p.__enter__(); x + 1; p.__exit__(None, None, None); len(p.key_averages()) > 0
ACTIVITY.CUDA in torch.profiler.supported_activities()
gradient_of(lambda leaf: Mixing.apply(leaf, "cuda"), "cuda")
gradient_of(lambda leaf: Mixing.apply(leaf, "cpu"), "cuda")
gradient_of(lambda leaf: Mixing.apply(leaf, "cpu").cuda(), "cpu")
gradient_of(lambda leaf: Mixing.apply(leaf, "cuda").cuda(), "cpu")
gradient_of(lambda leaf: Mixing.apply(leaf, "cuda").cpu(), "cuda")
gradient_of(lambda leaf: Mixing.apply(leaf, "cpu").cpu(), "cuda")
gradient_of(lambda leaf: x.clone().copy_(Mixing.apply(leaf, "cpu")), "cpu")
gradient_of(lambda leaf: x * Mixing.apply(leaf, "cpu").sum(), "cpu")
w = torch.nn.Parameter(x); w.sum().backward(); torch.optim.AdamW([w], fused=True).step(); w
w = torch.nn.Parameter(x); w.sum().backward(); torch.optim.Adam([w], capturable=True).step(); w
torch.randn(2, device="cuda", generator=torch.Generator())
torch.randn(2, generator=torch.Generator("cuda"))
x.to_sparse().device, x.to_sparse().to_dense().device
torch.from_dlpack(x).device, torch.from_dlpack(x.cpu()).device
torch.nn.DataParallel(torch.nn.Identity())(x.cpu()).device
""".strip().splitlines()


def plain(value):
    if isinstance(value, torch.Tensor):
        return plain(value.detach().cpu().tolist())
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value if value is None or isinstance(value, int | float | str) else str(value)


def outcome(line):
    """The value of its last expression, or the type of its exception."""
    names = {
        **globals(),
        "x": wave(4),
        "i": torch.arange(4, device="cuda"),
        "big": torch.tensor([3e9, -3e9, float("inf"), float("nan")], device="cuda"),
        "cuda": torch.cuda,
        "aten": torch.ops.aten,
        "guards": torch._C._dynamo.guards,
        "F": torch.nn.functional,
        "BF": torch.bfloat16,
        "HOST": torch.FloatTensor,
        "ACTIVITY": torch.profiler.ProfilerActivity,
        "profile": torch.profiler.profile,
        "copy": copy,
        "pickle": pickle,
    }
    *statements, last = line.split("; ")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            exec("\n".join(statements), names)
            return plain(eval(last, names))
    except Exception as error:
        return {"raises": type(error).__name__, "message": str(error)[:200]}


if __name__ == "__main__":
    with multiprocessing.get_context("fork").Pool(14, maxtasksperchild=1) as pool:  # a line may spoil its process
        pending = {line: pool.apply_async(outcome, [line]) for line in LINES}
        casts = pool.map_async(outcome, CASTS, len(CASTS))
        outcomes = {line: result.get(60) for line, result in pending.items()} | dict(zip(CASTS, casts.get(60)))
    outcomes = {"source": {"card": torch.cuda.get_device_name(), "torch": torch.__version__}, **outcomes}
    with open(sys.argv[1], "w") as file:
        file.write("{\n" + ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in outcomes.items()) + "\n}\n")
