"""Correct models for `torch.compile`. Each compares itself with its uncompiled self."""

import copy

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import nn
from torch.nn.attention.flex_attention import create_block_mask, flex_attention


def randn(*shape, dtype=torch.float32):
    return torch.randn(*shape, device="cuda", dtype=dtype, requires_grad=True)


def agree(model, *inputs, tolerance=2e-3, **options):
    results = []
    for each in (torch.compile(copy.deepcopy(model), **options), model):
        out = each(*inputs)
        leaves = [x for x in (*inputs, *getattr(each, "parameters", list)()) if x.requires_grad]
        results.append([out, *(torch.autograd.grad(out.float().square().sum(), leaves) if leaves else ())])
    torch.testing.assert_close(*results, atol=tolerance, rtol=tolerance)


def convolution():
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(8, 4, 1))
    agree(model.cuda(), randn(2, 3, 10, 10))


def embedding_and_loss():
    def loss(table, ids):
        return F.cross_entropy(F.embedding(ids, table), ids % 7)

    agree(loss, randn(30, 11), torch.randint(30, (21,), device="cuda"))


def transformer():
    agree(nn.TransformerEncoderLayer(16, 2, 32, dropout=0.0, batch_first=True).cuda(), randn(2, 9, 16))


def dropout():
    x = randn(1000)
    y = torch.compile(lambda x: F.dropout(x, 0.25))(x)
    y.sum().backward()
    assert 180 < (y == 0).sum() < 320
    torch.testing.assert_close(x.grad, (y != 0) / 0.75)


def graph_break():
    def model(x):
        assert x.is_cuda
        y = x.sin() + torch.arange(9, device="cuda") + torch.tensor([float(i) for i in range(9)], device=x.device)
        if y.sum().item() > 0:
            y = y * torch.ones(9).cuda()
        return y.cumsum(-1)

    agree(model, randn(5, 9))


def dynamic_shapes():
    compiled = torch.compile(lambda x, scale: (x * scale).softmax(-1), dynamic=True)
    for rows, columns in (3, 17), (5, 32):
        x = randn(rows, columns).detach()
        torch.testing.assert_close(compiled(x, 0.1 * rows), (x * (0.1 * rows)).softmax(-1))


def in_place():
    x, y = torch.zeros(6, 5, device="cuda"), torch.ones(5, device="cuda")
    torch.compile(lambda x, y: x[1:3].add_(y), mode="reduce-overhead")(x, y)
    assert x.sum(1).tolist() == [0, 5, 5, 0, 0, 0]


def optimizer():
    weight = nn.Parameter(torch.ones(7, device="cuda"))
    weight.grad = torch.ones_like(weight)
    adam = torch.optim.Adam([weight], lr=0.5)
    torch.compile(lambda: adam.step())()
    torch.testing.assert_close(weight.detach(), torch.full_like(weight, 0.5))


def autocast():
    model = nn.Sequential(nn.Linear(16, 16), nn.SiLU()).cuda()
    with torch.autocast("cuda", torch.bfloat16):
        agree(model, randn(4, 16), tolerance=0.1)
        assert torch.compile(model)(randn(4, 16)).dtype == torch.bfloat16


def max_autotune():
    a, b = randn(2, 40, 40, dtype=torch.float16).detach()
    agree(lambda a, b: (a @ b).relu(), a, b, tolerance=0.02, mode="max-autotune")


@triton.jit
def scale(x, out, n, factor, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, factor * tl.load(x + i, mask=i < n), mask=i < n)


def own_kernel():
    def model(x):
        out = torch.empty_like(x)
        scale[(2,)](x.cos(), out, 100, 1.5, BLOCK=64)
        return out + 1

    agree(model, randn(100).detach())


def flex_backward():
    mask = create_block_mask(lambda b, h, row, key: row >= key, 1, 1, 128, 128, device="cuda")
    slope = torch.full((1,), 0.1, device="cuda")

    def model(q, k, v):
        return flex_attention(q, k, v, lambda score, b, h, row, key: score + slope[h] * (key - row), mask)

    agree(model, *(randn(1, 1, 128, 16, dtype=torch.float16) for _ in "qkv"), tolerance=0.05)


def copy_to_host():
    x = randn(5).detach()
    torch.testing.assert_close(torch.compile(lambda x: x.sin().cpu() + 1)(x), x.cpu().sin() + 1)


def asks_about_the_gpu():
    def model(x):
        for _ in range(2):  # a graph break in a loop would leave all of it uncompiled
            if torch.cuda.is_available() and torch.cuda.get_device_capability(x.device)[0] >= 8:
                x = x + torch.cuda.get_device_properties(x.device).major + torch.cuda.current_device()
            with torch.autocast("cuda", torch.float16):
                x = (x @ x.T).float().tanh()
        return x

    agree(model, randn(4, 4), tolerance=0.05)


class Double(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, grad):
        return grad * 2


def checkpoint_and_function():
    def model(x):
        return Double.apply(
            torch.utils.checkpoint.checkpoint(torch.sin, x, use_reentrant=False, determinism_check="none")
        )

    agree(model, randn(6))
    agree(lambda x: torch.cond(x.sum() > 0, lambda x: x.exp(), lambda x: x * x, (x,)), randn(6).detach())


def triton_op():
    tuned = triton.autotune([triton.Config({"BLOCK": size}) for size in (32, 64)], key=[])(scale)

    @torch.library.triton_op("tilescope_tests::triple", mutates_args=())
    def triple(x: torch.Tensor) -> torch.Tensor:
        out, n = torch.empty_like(x), x.numel()
        torch.library.wrap_triton(tuned)[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](x, out, n, 3.0)
        return out

    agree(lambda x: triple(x).sin(), randn(100).detach(), dynamic=True)


class Block(nn.Linear):
    def __init__(self):
        super().__init__(8, 8)

    def forward(self, x):
        return F.rms_norm(super().forward(x), (8,)) + torch.ones(8)


def in_a_cuda_graph():
    compiled, x, graph = torch.compile(lambda x: x.sin() + 1), randn(5).detach(), torch.cuda.CUDAGraph()
    compiled(x)
    with torch.cuda.graph(graph):
        y = compiled(x)
    x.fill_(2)
    graph.replay()
    torch.testing.assert_close(y, x.sin() + 1)


def module_method():
    with torch.device("cuda"), torch.no_grad():
        model, x = Block().eval(), torch.randn(3, 8)
        want = model(x)
        model.compile(fullgraph=True)
        torch.testing.assert_close(model(x), want)
