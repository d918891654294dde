"""Launches of the kernel, as written and with the way around."""

import torch

from cases import draw
from tilescope import Launch

from . import fixed, scores


def launch(form, tokens, docs, width):
    """`form` is "as written" or "fixed"."""
    (sim,) = draw(0, (tokens, docs, width))
    kernel = fixed.score if form == "fixed" else scores.score
    return Launch.of(kernel, (1,), sim, torch.zeros(docs), tokens, docs, width).expecting(out_ptr=sim.amax(2).sum(0))
