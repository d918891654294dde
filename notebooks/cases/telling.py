"""What the notebooks share: checks on their parameters, and tables in plain words."""

from tilescope import RELEASES, TilescopeError, report

SANITIZER = ["compute-sanitizer", "--print-limit", "1", "--show-backtrace", "no"]
NINE = ["3.1.0", "3.2.0", "3.3.0", "3.4.0", "3.5.1", "3.6.0", "3.7.1", "3.8.0", "3.9.0"]
_HEADINGS = {
    "variant": "kernel",
    "triton": "Triton",
    "arch": "architecture",
    "num_stages": "stages",
    "verdict": "found on the CPU",
    "gpu_error": "largest error on the GPU",
    "wrong_runs": "wrong runs on the GPU",
    "distinct_errors": "distinct errors",
}


def require(**valid):
    """Each keyword is a parameter's name, and says whether its value is one that the parameters cell allows."""
    if wrong := [name for name, holds in valid.items() if not holds]:
        raise TilescopeError(f"not a valid value of {' and '.join(wrong)}; the parameters cell says which are")


def since(first):
    return RELEASES[RELEASES.index(first) :]


def standing(as_reported, absent):
    """The remark under the verdict, if the parameters are not the defaults. `absent` says why the bug is, if it is."""
    if not as_reported:
        return report.notice(
            (f"**With these parameters the bug is absent:** {absent}. " if absent else "")
            + "The verdict and the prose describe the default parameters. "
            "The figures, their titles and the tables are computed for yours."
        )


def table(rows, source, *columns):
    """Some columns of a sweep's table. `verdict` is its outcome in plain words."""
    if "verdict" in columns:
        rows = rows.assign(verdict=rows.outcome.map(report.in_plain_words))
    return report.table(rows[list(columns)].rename(columns=_HEADINGS), source)
