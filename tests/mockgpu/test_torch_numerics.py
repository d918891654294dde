"""torch's own ops, which scripts compare their kernels with, accumulate and cast as on CUDA."""

import pytest
import torch
import torch.nn.functional as F
from support import gpu

pytestmark = pytest.mark.quick

# Each has the type that it gave under autocast on a GPU, for a float16 `h` and a float32 `f`.
AUTOCAST = {
    torch.float16: "f@f; F.linear(f,f); torch.einsum('ij,jk',f,f); F.conv1d(f[None],f[:,:,None]); h+h; h.relu();"
    "F.scaled_dot_product_attention(f[None],f[None],f[None]); torch.addcmul(h,h,h); h.sum(dtype=torch.float16);"
    "torch.cat([h,h]); F.gelu(h); torch.baddbmm(f[None],f[None],h[None]); F.prelu(f,f[0]); h.sqrt(); h[0].dot(h[0]);"
    "h.mean()",
    torch.float32: "h.softmax(0); h.log_softmax(0); F.layer_norm(h,(8,)); h.sum(); h.sum(0); h.cumsum(0); h.exp();"
    "h**2;"
    "2**h; h.norm(); h.rsqrt(); F.mse_loss(h,h); F.cross_entropy(h,h[0].long()*0); torch.addcmul(h,h,f); h+f;"
    "F.group_norm(h,2); F.softplus(h); h.logsumexp(0); F.normalize(h); h[0].dot(f[0]); f.cpu()@f.cpu()",
    torch.float64: "f.double()@f.double(); f.double().softmax(0)",
    torch.int64: "h.long().sum()",
}


def autocast_types():
    names = {"torch": torch, "F": F, "h": gpu(8, 8, dtype=torch.float16), "f": gpu(8, 8)}
    with torch.autocast("cuda"):
        got = {code: (eval(code, names).dtype, want) for want, codes in AUTOCAST.items() for code in codes.split(";")}
        assert torch.is_autocast_enabled()
        with torch.autocast("cuda", enabled=False):
            assert names["h"].exp().dtype == torch.float16
    assert names["h"].softmax(0).dtype == torch.float16
    assert not (wrong := {code: types for code, types in got.items() if types[0] != types[1]}), wrong


def autocast_gradients():
    layer = torch.nn.Linear(8, 8).cuda()
    with torch.autocast("cuda", dtype=torch.bfloat16):
        result = layer(gpu(4, 8))
        loss = result.softmax(1)[:, 0].sum()
    loss.backward()
    assert result.dtype == torch.bfloat16 and layer.weight.grad.dtype == torch.float32 and layer.weight.grad.is_cuda


@pytest.mark.parametrize("script", [autocast_types, autocast_gradients])
def test_autocast_has_cudas_lists(checked, script):
    checked(script)


HALF = {
    "layer_norm": lambda x, w: F.layer_norm(x, (64,), w, w),
    "batch_norm": lambda x, w: F.batch_norm(x, torch.zeros_like(w), torch.ones_like(w), w, w, True),
    "group_norm": lambda x, w: F.group_norm(x, 4, w, w),
    "linear": lambda x, w: F.linear(x, w[None].expand(64, 64)),
    "convolution": lambda x, w: F.conv1d(x[:, None], w[None, None, :3], w[:1], padding=1)[:, 0],
    "embedding": lambda x, w: F.embedding(torch.zeros(len(x), dtype=torch.long, device=x.device), w[None]),
    "scalars": lambda x, w: torch.add(x, w, alpha=0.1),
}


def half_errors(name, dtype):
    """Of the result and of the weight's gradient, in units of the type's epsilon."""
    x, w, grad = (torch.randn(shape).to(dtype).cuda() for shape in [(2048, 64), (64,), (2048, 64)])
    results = []
    for precision in dtype, torch.float64:
        weight = w.to(precision).detach().requires_grad_()
        result = HALF[name](x.to(precision), weight)
        result.backward(grad.to(precision))
        assert result.dtype == precision and result.is_cuda and weight.grad.is_cuda
        results.append([result.detach(), weight.grad])
    return [float((a - b).abs().max() / b.abs().max()) / torch.finfo(dtype).eps for a, b in zip(*results)]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", HALF)
def test_half_precision_is_rounded_once(checked, name, dtype):
    errors = []
    checked(lambda: errors.extend(half_errors(name, dtype)))
    assert max(errors) < 1.5


def test_ops_that_write_in_place_still_do(checked):
    def script():
        x = gpu(32, 4, dtype=torch.float16) + 3
        norm, out = torch.nn.BatchNorm1d(4).cuda().half(), x.new_empty(0)
        norm(x)
        assert norm.running_mean.min() > 0.2
        assert torch.sum(x, 0, out=out) is out and out.shape == (4,) and out.min() > 64
        assert x.mul_(0.0) is x and not x.any()
        with pytest.raises(RuntimeError):
            x @ gpu(4, 4)

    checked(script)
