"""Findings are the same on any number of cores, and however the race check keeps its records."""

import functools
import json
import os
import shutil

import pytest
import torch
from threadpoolctl import threadpool_limits

import corpus
from tilescope.machine.tiles import plan
from tilescope.sanitizer.races import conflicts

QUICK = ("fused_decode_split_v", "merge_partial_attention", "per_token_int8", "scale_bwd_row_shares")
CASES = [
    pytest.param(case, id=case.name, marks=() if case.name in QUICK else pytest.mark.slow)
    for folder in ("faults", "wrong_answers", "miscompiles")
    for case in corpus.cases(folder)
]


@pytest.fixture
def report_of(cli, tmp_path):
    def run(case):
        cli("check", *case.expected.get("flags", []), "--json", "report.json", shutil.copy(case.bug, "bug.py"))
        return json.loads((tmp_path / "report.json").read_text())

    return run


@pytest.mark.parametrize("case", CASES)
def test_a_report_is_the_same_on_1_2_and_16_cores(case, report_of, monkeypatch, request):
    request.addfinalizer(functools.partial(torch.set_num_threads, torch.get_num_threads()))
    reports = []
    for cores in (1, 2, 16):
        monkeypatch.setattr(os, "sched_getaffinity", lambda pid, cores=cores: set(range(cores)))
        torch.set_num_threads(cores)
        with threadpool_limits(cores):
            reports.append(report_of(case))
    assert reports[0]["launches"] and reports[0] == reports[1] == reports[2]


@pytest.mark.parametrize("case", CASES)
def test_the_spans_of_programs_hide_no_race(case, report_of, monkeypatch, request):
    monkeypatch.setattr(plan, "_BATCH_PROGRAMS", 3)
    plan.plan.cache_clear()
    request.addfinalizer(plan.plan.cache_clear)
    with_marks = report_of(case)
    monkeypatch.setattr(conflicts, "_SPANS_FROM", 0)
    assert with_marks["launches"] and report_of(case) == with_marks
