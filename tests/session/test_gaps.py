"""Small scripts, one for each way in which a verdict could be wrong. Each docstring ends in the right result."""

import pytest

import corpus
from tilescope.model.options import Settings
from tilescope.runner.jobs import run_job
from tilescope.runner.script import run_script
from tilescope.session.session import Session


@pytest.mark.parametrize("gap", corpus.gaps(), ids=lambda gap: gap.script.stem)
def test_the_verdict_is_the_expected_one(gap):
    assert gap.flags <= {"--all-configs", "--strict"}
    settings = Settings(arch="sm90", all_configs="--all-configs" in gap.flags)
    if "multiprocessing" in gap.script.read_text():  # pytest's own process is not one to fork
        report = run_job(gap.script, (), settings).report
    else:
        session = Session(settings)
        run_script(session, gap.script, (), lambda: 2)
        report = session.report
    assert report.exit_status("--strict" in gap.flags) in gap.statuses, str(report)
    assert report.kinds == gap.kinds and len(report.launches) >= gap.launches, str(report)
