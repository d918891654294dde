"""Small scripts, one for each way in which a verdict could be wrong. Each docstring ends in the right result."""

import re
from pathlib import Path

import pytest

from tilescope.model.findings import KINDS
from tilescope.model.options import Settings
from tilescope.runner.jobs import run_job
from tilescope.runner.script import run_script
from tilescope.session.session import Session

SCRIPTS = sorted((Path(__file__).parents[2] / "corpus/gaps").glob("*/*.py"))


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_the_verdict_is_the_expected_one(script):
    text = script.read_text()
    statuses, *words = re.search(r"^Expected: status (.*)", text, re.MULTILINE)[1].split(", ")
    settings = Settings(arch="sm90", all_configs="--all-configs" in words)
    if "multiprocessing" in text:  # pytest's own process is not one to fork
        report = run_job(script, (), settings).report
    else:
        session = Session(settings)
        run_script(session, script, (), lambda: 2)
        report = session.report
    assert str(report.exit_status("--strict" in words)) in statuses.split(" or "), str(report)
    for word in [word for word in words if word.endswith((" launch", " launches"))]:
        assert len(report.launches) >= int(word.split()[0]), str(report)
        words.remove(word)
    assert set(words) & set(KINDS) <= report.kinds and set(words) <= {*KINDS, "--all-configs", "--strict"}, str(report)
