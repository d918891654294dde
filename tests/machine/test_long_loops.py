"""Long loops on small tiles run many trips at once, and must give what single trips give."""

import numpy as np
import pytest
import torch
import triton
import triton.language as tl

import tilescope
from tilescope.machine.tiles.ops import long_loops


@triton.jit
def recurrence(x, out, sums, steps, HOW: tl.constexpr):
    me, i = tl.program_id(0), tl.arange(0, 16)
    state, before = tl.zeros((16,), tl.float32), tl.zeros((16,), tl.float32)
    source = x + me * 1600 + i
    for step in range(steps - 7 * me):
        value = tl.load(source, mask=i < 13, other=1.0)
        if HOW == "fed back":
            value += tl.load(out + me * 1600 + (step - 1) * 16 + i, mask=step > 0, other=0.0)
        state, before = 0.5 * state + tl.exp(-value * value) - 0.25 * before, state
        tl.store(out + me * 1600 + step * 16 + i, state)
        tl.store(sums + me, tl.sum(before * value))
        source += 32 if HOW == "overrun" else 16
    tl.store(sums + 3 + me * 16 + i, state + tl.load(source - 16, mask=i < 0, other=0.0))


@pytest.mark.parametrize("how, together", [("plain", True), ("fed back", False), ("overrun", True)])
def test_trips_together_give_the_same_values_and_findings(monkeypatch, how, together):
    x = torch.randn(4800, generator=torch.Generator().manual_seed(0))
    launch = tilescope.Launch.of(recurrence, (3,), x, torch.zeros(4800), torch.zeros(51), 100, how, num_stages=1)
    stretches, real = [], long_loops._stretch
    monkeypatch.setattr(long_loops, "_stretch", lambda *args: stretches.append(1) or real(*args))
    monkeypatch.setattr(long_loops, "_LANES", 40 * 48)

    def results():
        outcome, findings = tilescope.run(launch), tilescope.check(launch, compiler="off").findings
        return [outcome.output(name).values for name in ("out", "sums")], [
            (f.kind, f.example, f.count) for f in findings
        ]

    quick = results()
    assert bool(stretches) == together and bool(quick[1]) == (how == "overrun")
    monkeypatch.setattr(long_loops, "_FEWEST_TRIPS", 1000)
    slow = results()
    assert quick[1] == slow[1]
    for ours, theirs in zip(quick[0], slow[0]):
        np.testing.assert_array_equal(ours, theirs)
