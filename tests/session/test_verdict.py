"""Seeded properties of the verdict."""

import itertools
import random
import runpy

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from support import slow

import tilescope
from tilescope.machine.tiles.plan import plan
from tilescope.model.diagnostics import Diagnostic
from tilescope.model.findings import KINDS
from tilescope.session.verdict import Verdict

# Each fault is one line, which a bit of `on` turns on. Several share the tensor `shared`.
FAULTS = [
    ("race", "tl.store(shared, me.to(tl.float32))"),
    ("out-of-bounds", "tl.store(out + me, tl.load(shared + 70))"),  # a warning: it leaves only the view
    ("race", "tl.store(own + 1, 5.0)"),  # a warning: the values agree
    ("missing-barrier", "tl.store(rows + me * 64 + i, tl.load(rows + me * 64 + 63 - i) + tl.load(shared + 64 + i))"),
    ("out-of-bounds", "tl.store(out + 8 + me, tl.load(shared + 4000, mask=me == 0, other=0.0) > 0)"),
    ("numeric", "tl.store(out + 16 + me, tl.sqrt(me - 9.0))"),
    ("uninitialised", "tl.store(out + 24 + me, tl.sum(tl.load(rows + 256 + i, mask=i < 9)))"),
    ("int-overflow", "tl.store(out + 32 + me, tl.load(own + (me + 3) * 1_000_000_000, mask=me == 0, other=0.0) > 0)"),
]


def faulty_launch(path, silenced=()):
    lines = "".join(
        f"    if on >> {n} & 1:\n        {line}{f'  # tilescope: ignore[{kind}]' * (n in silenced)}\n"
        for n, (kind, line) in enumerate(FAULTS)
    )
    path.write_text(
        "import triton, triton.language as tl\n@triton.jit(do_not_specialize=['on'])\n"
        f"def kernel(shared, own, rows, out, on):\n    me, i = tl.program_id(0), tl.arange(0, 64)\n{lines}"
    )
    tensors = torch.zeros(128)[:64], torch.zeros(8), torch.zeros(320), torch.zeros(40)
    return tilescope.Launch.of(runpy.run_path(str(path))["kernel"], (4,), *tensors, 0)


def named(launch, faults):
    """The kinds that are reported at each fault's line."""
    report = tilescope.check(launch.replace(on=sum(1 << n for n in faults)))
    assert not report.unchecked
    return {((line - 6) // 2, finding.kind) for finding in report.findings for line in finding.lines}, report


@pytest.mark.parametrize("seeds", [range(10), slow(range(10, 40))], ids=str)
def test_a_further_fault_hides_no_other(tmp_path, seeds):
    launch = faulty_launch(tmp_path / "plain.py")
    alone = [named(launch, [n]) for n in range(len(FAULTS))]
    assert all((n, kind) in alone[n][0] for n, (kind, _) in enumerate(FAULTS))
    for seed in seeds:
        faults = random.Random(seed).sample(range(len(FAULTS)), 2 + seed % 5)
        found, report = named(launch, faults)
        assert found >= set().union(*(alone[n][0] for n in faults)), seed
        assert report.exit_status() == max(alone[n][1].exit_status() for n in faults), seed


@pytest.mark.parametrize("seed", [0, slow(1), slow(2), slow(3)])
def test_a_comment_hides_only_its_own_finding(tmp_path, seed):
    everything, silenced = range(len(FAULTS)), random.Random(seed).sample(range(len(FAULTS)), 3)
    before, _ = named(faulty_launch(tmp_path / "plain.py"), everything)
    after, report = named(faulty_launch(tmp_path / "commented.py", silenced), everything)
    assert after == before - {(n, FAULTS[n][0]) for n in silenced} and report.silenced


@pytest.mark.quick
def test_merging_loses_no_fact_to_a_warning_or_a_comment(tmp_path):
    file = tmp_path / "a.py"
    file.write_text("pass\n" * 20 + f"pass  # tilescope: ignore[{', '.join(KINDS)}]\n")

    def fact(choose, line, severity):
        made = Diagnostic(
            choose(list(KINDS)[:4]), severity, "k", [((str(file), line), "")], "", rank=(choose(range(9)),)
        )
        made.causes, made.sites = [choose("abc")], frozenset(choose("xy"))
        made.symptom = choose([False, False, True])
        return made

    def heard(facts):
        verdict = Verdict(tilescope.Report("", ""))
        verdict.admit(facts)
        return {(f.kind, line) for f in verdict.report.findings for line in f.lines}, verdict.report.exit_status()

    for seed in range(200):
        choose = random.Random(seed).choice
        facts = [fact(choose, line, choose(["error", "warning"])) for line in range(1, 7)]
        lines, status = heard(facts)
        for extra in (fact(choose, 10, "warning"), fact(choose, 21, "error")):
            assert heard([extra, *facts])[0] >= lines and heard([extra, *facts])[1] == status, seed


@triton.jit
def scripted(memory, table, seen, STEPS: tl.constexpr):
    """Each program follows its rows of the table: 0 rests, 1 loads, 2 stores, 3 adds atomically."""
    me, lane = tl.program_id(0), tl.arange(0, 2)
    for step in range(STEPS):
        row = (me * STEPS + step) * 2 + lane
        action, at = tl.load(table + row * 2), memory + tl.load(table + row * 2 + 1)
        tl.store(seen + row, tl.load(at, mask=action == 1, other=0))
        tl.debug_barrier()
        tl.store(at, row + 1, mask=action == 2)
        tl.debug_barrier()
        tl.atomic_add(at, 1000, mask=action == 3, sem="relaxed")
        tl.debug_barrier()


def scripted_launch(seed, spill=0):
    rng = np.random.default_rng(seed)
    size, writes = rng.choice([12, 40, 200]), rng.choice([0.03, 0.15])
    actions = rng.choice(4, (6, 3, 2), p=[0.6 - 2 * writes, 0.4, writes, writes])
    table = torch.from_numpy(np.stack([actions, rng.integers(0, size + spill, actions.shape)], -1)).int()
    return tilescope.Launch.of(scripted, (6,), torch.zeros(size).int(), table, torch.zeros(36).int(), 3)


@pytest.mark.parametrize("seeds", [range(40), slow(range(40, 150))], ids=str)
def test_races_agree_with_a_brute_force_oracle(seeds):
    answers = []
    for seed in seeds:
        launch = scripted_launch(seed)
        accesses = [
            (me, *pair) for me, rows in enumerate(launch.args["table"].tolist()) for row in rows for pair in row
        ]
        races = any(
            a[0] != b[0] and a[2] == b[2] and a[1] and b[1] and (2 in (a[1], b[1]) or a[1] != b[1])
            for a, b in itertools.combinations(accesses, 2)
        )
        assert tilescope.check(launch).kinds == ({"race"} if races else set()), seed
        answers.append(races)
    assert 0.2 < np.mean(answers) < 0.8


@pytest.mark.parametrize("seeds", [range(6), slow(range(6, 40))], ids=str)
def test_findings_do_not_depend_on_the_batch_size(tmp_path, monkeypatch, seeds):
    def findings(launch, size):
        monkeypatch.setattr(plan(tilescope.compile(launch, until="llir").module("ttir")), "batch_size", size)
        return [(f.kind, f.severity, f.line, f.lines) for f in tilescope.check(launch).findings]

    faulty = faulty_launch(tmp_path / "plain.py")
    for seed in seeds:
        launch = faulty.replace(on=random.Random(seed).getrandbits(8))
        assert findings(launch, 1) == findings(launch, 3) == findings(launch, 64), seed
        # Which of a race's many pairs is met first does depend on the order, so compare the verdicts.
        launch = scripted_launch(seed, spill=1)
        one, four, all_at_once = ({entry[:2] for entry in findings(launch, size)} for size in (1, 4, 64))
        assert one == four == all_at_once, seed


@pytest.mark.parametrize(("guilty", "kind"), [("TritonGPUPipeline", "pipeline"), ("TritonGPUCoalesce", "miscompile")])
def test_a_changed_result_is_one_finding_of_the_guilty_pass(guilty, kind):
    places = [(("k.py", 1), "")]
    symptom = Diagnostic("pipeline/differs", "error", "k", places, "", symptom=True)
    bisected = Diagnostic("miscompile/pass", "error", "k", places, "", details={"pass": guilty})
    (finding,) = Verdict(tilescope.Report("", "")).admit([symptom, bisected])
    assert (finding.kind, finding.details["pass"]) == (kind, guilty)
