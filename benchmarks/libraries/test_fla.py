"""flash-linear-attention's operators, unchanged, forward and backward against torch. Run with `make libraries`."""

import pytest
import torch
import torch.nn.functional as F
from against_torch import assert_agree
from fla.modules.norm.fused_norm_gate import rms_norm_gated
from fla.modules.norm.l2norm import l2norm
from fla.modules.norm.layernorm import layer_norm
from fla.ops.delta_rule import chunk_delta_rule, fused_recurrent_delta_rule
from fla.ops.gla import chunk_gla, fused_recurrent_gla
from fla.ops.kda.gate import fused_kda_gate

TOKENS, HEADS, WIDTH = 75, 2, 48  # a whole chunk and a part of one, and no power of two
QK, STATE, ROWS = (1, TOKENS, HEADS, WIDTH), (1, HEADS, WIDTH, WIDTH), (37, 200)


def recurrence(q, k, v, state, decay=None, beta=None):
    """Token by token: the state decays, and learns the value, or with `beta` its own error about the value."""
    outputs = []
    for t in range(q.shape[1]):
        if decay is not None:
            state = state * decay[:, t, :, :, None].exp()
        news = v[:, t]
        if beta is not None:
            news = beta[:, t, :, None] * (news - (k[:, t, :, None] @ state)[:, :, 0])
        state = state + k[:, t, :, :, None] * news[:, :, None]
        outputs.append((q[:, t, :, None] @ state)[:, :, 0] * WIDTH**-0.5)
    return torch.stack(outputs, 1), state


def decay(g):
    return F.logsigmoid(g) / 4


def gla(theirs):
    return (
        [QK, QK, QK, QK, STATE],
        lambda q, k, v, g, state: theirs(q, k, v, decay(g), initial_state=state.float(), output_final_state=True),
        lambda q, k, v, g, state: recurrence(q, k, v, state, decay(g)),
    )


def delta_rule(theirs):
    return (
        [QK, QK, QK, QK[:3], STATE],
        lambda q, k, v, beta, state: theirs(
            q, F.normalize(k, dim=-1), v, beta.sigmoid(), initial_state=state.float(), output_final_state=True
        ),
        lambda q, k, v, beta, state: recurrence(q, F.normalize(k, dim=-1), v, state, beta=beta.sigmoid()),
    )


OPERATORS = {
    "softplus_gate": (
        [QK, (HEADS,), (HEADS * WIDTH,)],
        lambda g, log_scale, bias: fused_kda_gate(g * 8, log_scale, bias),  # past 20 it takes another branch
        lambda g, log_scale, bias: -log_scale.exp()[:, None] * F.softplus(g * 8 + bias.view(HEADS, WIDTH)),
    ),
    "layer_norm": ([ROWS, ROWS[1:], ROWS[1:]], layer_norm, lambda x, w, b: F.layer_norm(x, ROWS[1:], w, b)),
    "gated_rms_norm": (
        [ROWS, ROWS, ROWS[1:]],
        lambda x, g, w: rms_norm_gated(x, g, w, None),
        lambda x, g, w: F.rms_norm(x, ROWS[1:], w, 1e-6) * F.silu(g),
    ),
    "l2_norm": ([ROWS], l2norm, lambda x: F.normalize(x, dim=-1)),
    "recurrent_gla": gla(fused_recurrent_gla),
    "recurrent_delta_rule": delta_rule(fused_recurrent_delta_rule),
    "chunk_gla": gla(chunk_gla),
    "chunk_delta_rule": delta_rule(chunk_delta_rule),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_against_torch(name):
    assert_agree(*OPERATORS[name], torch.bfloat16)
