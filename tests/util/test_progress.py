"""Progress goes to standard error, if there is one."""

import contextlib

import pytest

from tilescope.util.progress import Progress

pytestmark = pytest.mark.quick


def test_a_silenced_standard_error_gets_no_progress(monkeypatch, capsys):
    monkeypatch.delenv("TILESCOPE_QUIET", raising=False)
    with Progress("Counting", 2, "things", patience=0) as progress:
        progress.advance()
    assert "Counting" in capsys.readouterr().err
    with contextlib.redirect_stderr(None), Progress("Counting", 2, "things", patience=0) as progress:
        progress.advance()
    assert capsys.readouterr() == ("", "")
