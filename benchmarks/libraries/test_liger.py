"""Liger-Kernel's operators, unchanged, forward and backward against torch. Run with `make libraries`."""

import pytest
import torch
import torch.nn.functional as F
from against_torch import TOLERANCE, assert_agree, fixed
from liger_kernel.ops.experimental.embedding import LigerEmbeddingFunction
from liger_kernel.ops.fused_moe import LigerFusedMoEFunction
from liger_kernel.ops.llama4_rope import LigerLlama4RopeFunction
from liger_kernel.transformers import functional as L
from liger_kernel.transformers.grpo_loss import triton_grpo_loss

ROWS, WIDTH, VOCABULARY = 37, 200, 1000  # no powers of two, so that every mask matters
OPERATORS = {}


def operator(name, shapes, liger, reference):
    OPERATORS[name] = shapes, liger, reference


def labels():
    target = (fixed(ROWS).abs() * 1e4).long() % VOCABULARY
    target[::5] = -100
    return target


def rms(x, weight=1.0):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * weight


def rotated(x, cos, sin):
    low, high = x.chunk(2, -1)
    return x * cos + torch.cat([-high, low], -1) * sin


def angles(like, *leading):
    angle = fixed(*leading, 19, 24).repeat(*[1] * len(leading), 1, 2)
    return angle.cos().to(like.dtype), angle.sin().to(like.dtype)


def multimodal(table):
    return torch.cat([part[i % 3] for i, part in enumerate(table.split([8, 8, 8] * 2, -1))], -1)[:, None]


def turns():
    return torch.polar(torch.ones(19, 24, device="cuda"), fixed(19, 24))


def turned(x):
    return torch.view_as_real(torch.view_as_complex(x.unflatten(-1, (-1, 2))) * turns()[:, None]).flatten(-2)


def jensen_shannon(log_q, log_p):
    log_m = ((log_p.exp() + log_q.exp()) / 2).log()
    return sum((side.exp() * (side - log_m)).sum() for side in (log_p, log_q)) / 2 / len(log_q)


def teacher(like, log=False):
    logs = fixed(ROWS, VOCABULARY).log_softmax(-1)
    return (logs if log else logs.exp()).to(like.dtype)


def sparsemax(x):
    ordered = x.sort(-1, descending=True).values
    levels = (ordered.cumsum(-1) - 1) / torch.arange(1, x.shape[-1] + 1, device=x.device)
    return (x - levels.gather(-1, (ordered > levels).sum(-1, keepdim=True) - 1)).clamp(min=0)


def multi_token(scores, weight, bias):
    future = torch.ones(scores.shape[-2:], device="cuda").triu(1).bool()
    probabilities = F.pad(scores.masked_fill(future, -1e9).softmax(-1), (1, 1, 2, 0))  # no query looks ahead
    return F.conv2d(probabilities, weight, bias).masked_fill(future, 0)


def neighbourhood(q, k, v):
    position = torch.arange(q.shape[2], device="cuda")
    return F.scaled_dot_product_attention(q, k, v, (position[:, None] - position).abs() <= 3)


def routing(like):
    weights, experts = fixed(ROWS, 4).softmax(-1).topk(2)
    return experts.int(), weights.to(like.dtype)


def mixture(x, gate_up, down):
    experts, weights = routing(x)
    gate, up = torch.einsum("th,tkih->tki", x, gate_up[experts.long()] / 8).chunk(2, -1)
    return torch.einsum("tki,tkhi,tk->th", F.silu(gate) * up, down[experts.long()], weights)


def policy():
    return (fixed(3, 9).abs() * 1e4).long() % VOCABULARY, fixed(3, 9, seed=2) * 0.1 - 7.4, fixed(3)


def grpo(logits):
    tokens, old, advantage = policy()
    chosen = (logits[:, :-1] / 0.9).log_softmax(-1).gather(-1, tokens[..., None])[..., 0]
    ratio, gap = (chosen - old).exp(), old - chosen
    gain = torch.minimum(ratio * advantage[:, None], ratio.clamp(0.8, 1.4) * advantage[:, None])
    return -gain + 0.04 * (gap.exp() - gap - 1)


X, W, LOGITS, HEAD = (ROWS, WIDTH), (WIDTH,), (ROWS, VOCABULARY), (VOCABULARY, WIDTH)
Q, K = (2, 6, 19, 48), (2, 3, 19, 48)
operator("rms_norm", [X, W], lambda x, w: L.liger_rms_norm(x, w, 1e-6), rms)
operator(
    "rms_norm gemma", [X, W], lambda x, w: L.liger_rms_norm(x, w, 1e-6, 1.0, "gemma", False), lambda x, w: rms(x, 1 + w)
)
operator("rms_norm of many rows", [(33000, 72), (72,)], lambda x, w: L.liger_rms_norm(x, w, 1e-6), rms)
operator(
    "fused_add_rms_norm",
    [X, X, W],
    lambda x, r, w: L.liger_fused_add_rms_norm(x, r, w, 1e-6),
    lambda x, r, w: (rms(x + r, w), x + r),
)
operator(
    "modulated_rms_norm",
    [X, W, X, X],
    L.liger_modulated_rms_norm,
    lambda x, w, scale, shift: rms(x, w) * (1 + scale) + shift,
)
operator(
    "layer_norm",
    [X, W, W],
    lambda x, w, b: L.liger_layer_norm(x, w, b, 1e-6),
    lambda x, w, b: F.layer_norm(x, W, w, b, 1e-6),
)
operator(
    "group_norm",
    [(3, 12, 50), (12,), (12,)],
    lambda x, w, b: L.liger_group_norm(x, w, b, 12, 3, 1e-6),
    lambda x, w, b: F.group_norm(x, 3, w, b, 1e-6),
)
operator(
    "poly_norm", [X, (3,), ()], L.liger_poly_norm, lambda x, w, b: sum(w[i] * rms(x ** (3 - i)) for i in range(3)) + b
)
operator("dyt", [X, (1,), W, W], L.liger_dyt, lambda x, a, g, b: g * torch.tanh(a * x) + b)
operator(
    "rope",
    [Q, K],
    lambda q, k: L.liger_rope(q, k, *angles(q, 1)),
    lambda q, k: [rotated(x, *angles(x, 1)) for x in (q, k)],
)
operator(
    "qwen2vl_mrope",
    [Q, K],
    lambda q, k: L.liger_qwen2vl_mrope(q, k, *angles(q, 3, 2), [8, 8, 8]),
    lambda q, k: [rotated(x, *map(multimodal, angles(x, 3, 2))) for x in (q, k)],
)
operator(
    "llama4_rope",
    [(2, 19, 6, 48), (2, 19, 3, 48)],
    lambda q, k: LigerLlama4RopeFunction.apply(q, k, turns()),
    lambda q, k: (turned(q), turned(k)),
)
operator("swiglu", [X, X], L.liger_swiglu, lambda a, b: F.silu(a) * b)
operator("geglu", [X, X], L.liger_geglu, lambda a, b: F.gelu(a, approximate="tanh") * b)
operator("relu_squared", [X], L.liger_relu_squared, lambda x: x.relu().square())
operator("softmax", [X], L.liger_softmax, lambda x: x.softmax(-1))
operator("sparsemax", [X], L.liger_sparsemax, sparsemax)
for name, options in {
    "": {},
    " smoothed": {"label_smoothing": 0.1},
    " summed": {"reduction": "sum"},
    " per token": {"reduction": "none"},
}.items():
    operator(
        f"cross_entropy{name}",
        [LOGITS],
        lambda x, o=options: L.liger_cross_entropy(x, labels(), **o),
        lambda x, o=options: F.cross_entropy(x, labels(), **o),
    )
operator(
    "cross_entropy weighted and capped",
    [LOGITS],
    lambda x: L.liger_cross_entropy(x, labels(), fixed(VOCABULARY).abs(), softcap=3.0, in_place=True),
    lambda x: F.cross_entropy(3 * torch.tanh(x / 3), labels(), fixed(VOCABULARY).abs()),
)
operator(
    "cross_entropy over a long vocabulary",
    [(ROWS, 70001)],
    lambda x: L.liger_cross_entropy(x, labels(), in_place=True),
    lambda x: F.cross_entropy(x, labels()),
)
operator(
    "fused_linear_cross_entropy",
    [X, HEAD, (VOCABULARY,)],
    lambda x, w, b: L.liger_fused_linear_cross_entropy(x / 16, w, labels(), b),
    lambda x, w, b: F.cross_entropy(F.linear(x / 16, w, b), labels()),
)
operator(
    "kl_div",
    [LOGITS],
    lambda x: L.liger_kl_div(x.log_softmax(-1), teacher(x), reduction="batchmean"),
    lambda x: F.kl_div(x.log_softmax(-1), teacher(x), reduction="batchmean"),
)
operator(
    "jsd",
    [LOGITS],
    lambda x: L.liger_jsd(x.log_softmax(-1), teacher(x, True)),
    lambda x: jensen_shannon(x.log_softmax(-1), teacher(x, True)),
)
operator(
    "tvd",
    [LOGITS],
    lambda x: L.liger_tvd(x, teacher(x), reduction="batchmean"),
    lambda x: (x - teacher(x)).abs().sum() / 2 / ROWS,
)
operator(
    "fused_linear_jsd",
    [X, HEAD],
    lambda x, w: L.liger_fused_linear_jsd(x / 16, w, (fixed(*X) / 16).to(x.dtype), fixed(*HEAD).to(x.dtype)),
    lambda x, w: jensen_shannon(
        F.linear(x / 16, w).log_softmax(-1), F.linear(fixed(*X) / 16, fixed(*HEAD)).log_softmax(-1)
    ),
)
operator(
    "fused_linear_kl_div",
    [X, HEAD],
    lambda x, w: L.liger_fused_linear_kl_div(x / 16, w, teacher(x)),
    lambda x, w: F.kl_div(F.linear(x / 16, w).log_softmax(-1), teacher(x), reduction="batchmean"),
)
operator(
    "grpo_loss",
    [(3, 10, VOCABULARY)],
    lambda x: triton_grpo_loss(x, policy()[1], policy()[1], policy()[0], policy()[2])[0],
    grpo,
)
operator(
    "multi_token_attention",
    [(2, 2, 21, 21), (2, 2, 3, 3), (2,)],
    lambda s, w, b: L.liger_multi_token_attention(s, w, b, padding=1),
    multi_token,
)
operator("neighborhood_attention", [(1, 2, 40, 32)] * 3, L.liger_fused_neighborhood_attention, neighbourhood)
operator("embedding", [HEAD], lambda w: LigerEmbeddingFunction.apply(w, labels().abs()), lambda w: w[labels().abs()])
operator(
    "fused_moe",
    [(ROWS, 64), (4, 96, 64), (4, 64, 48)],
    lambda x, up, down: LigerFusedMoEFunction.apply(x, up / 8, down, *routing(x)),
    mixture,
)


@pytest.mark.parametrize("dtype", TOLERANCE, ids=["fp32", "bf16"])
@pytest.mark.parametrize("name", OPERATORS)
def test_against_torch(name, dtype):
    assert_agree(*OPERATORS[name], dtype)
