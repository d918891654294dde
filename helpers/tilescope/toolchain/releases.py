"""Installs Triton releases side by side, in the user's cache."""

from __future__ import annotations

import functools
import importlib.metadata
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from ..util.errors import TilescopeError, needing_triton
from ..util.files import cache_dir, digest, shown
from ..util.process import child
from ..util.progress import Progress

RELEASES = (
    "2.0.0", "2.1.0", "2.2.0", "2.3.0", "2.3.1", "3.0.0", "3.1.0", "3.2.0", "3.3.0",
    "3.3.1", "3.4.0", "3.5.0", "3.5.1", "3.6.0", "3.7.0", "3.7.1", "3.8.0", "3.9.0",
)  # fmt: skip
_OWNS = re.compile(r"^triton/__init__\.py,", re.MULTILINE)  # in a distribution's list of files


@functools.cache
def installed() -> str:
    """The release in this environment, which is the default. Any build but PyPI's gets a suffix, as in `3.6.0+git1`."""
    home = _installed_home()
    found = [importlib.metadata.PathDistribution(folder) for folder in sorted(home.glob("*triton*-info"))]
    owners = [each for each in found if _OWNS.search(each.read_text("RECORD") or "triton/__init__.py,")]
    if not owners:  # a checkout
        import triton

        return f"{triton.__version__}+local"
    owner = min(owners, key=lambda each: each.name == "triton")  # nightly torch ships it under another name
    return owner.version if owner.name == "triton" or "+" in owner.version else f"{owner.version}+{owner.name}"


def _installed_home() -> Path:
    spec = importlib.util.find_spec("triton")
    if spec is None or spec.origin is None:
        with needing_triton():
            raise ModuleNotFoundError(name="triton")
    return Path(spec.origin).parent.parent


@functools.cache
def build(release: str) -> str:
    """Names a compiler for the cache. The installed one may be rebuilt or edited under the same number."""
    if release != installed():
        return release
    package = _installed_home() / "triton"
    files = sorted(path for pattern in ("**/*.py", "_C/*.so", "backends/*/bin/*") for path in package.glob(pattern))
    return digest([release, *((str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in files)])


@functools.cache
def _require_a_usable_pair() -> None:
    """Installing never changes a user's torch or Triton, so one that is too old is refused here instead."""
    for name, version in (("Triton", installed()), ("torch", importlib.metadata.version("torch"))):
        if order(version) < (2, 3):
            raise TilescopeError(
                f"{name} {version} is too old to run scripts under tilescope, which needs 2.3 or later of both. "
                "Use a newer environment, and name the old Triton release with --triton"
            )


def resolve(release: str | None) -> str:
    _require_a_usable_pair()
    if release is None or release == installed():
        return installed()
    for spelling in (str(release), f"{release}.0"):
        if spelling in RELEASES:
            return spelling
    raise TilescopeError(f"unknown Triton release {release!r}; choose from {', '.join(RELEASES)}")


def nearest(release: str) -> str:
    """Gives the release that stands here for one that another machine had, which may be a build that is not on PyPI."""
    same = (each for each in (installed(), *RELEASES) if each == release or order(each) == order(release))
    return next(same, installed())


@functools.lru_cache(maxsize=64)
def order(release: str) -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"\d+", release)[:3])


def location(release: str) -> Path:
    """The folder that holds this release's `triton` package. Installs it on first use."""
    if release == installed():
        return _installed_home()
    folder = _folder(release)
    if not _whole(folder):
        from filelock import FileLock

        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(folder.parent / "install.lock"):  # one at a time: each takes up to 1 GB
                if not _whole(folder):
                    _install(release, folder)
        except OSError as error:
            raise TilescopeError(f"cannot install Triton {release} in {shown(folder)}: {error.strerror}") from None
    return folder


def is_at_hand(release: str) -> bool:
    return release == installed() or _whole(_folder(release))


def _folder(release: str) -> Path:
    return cache_dir() / "releases" / f"cp{sys.version_info.major}{sys.version_info.minor}" / release


def _whole(folder: Path) -> bool:
    return (folder / "triton" / "__init__.py").is_file() and any((folder / "triton" / "_C").glob("libtriton*"))


def _install(release: str, folder: Path) -> None:
    """Installs beside `folder` and renames, so an install that is killed leaves nothing that looks usable."""
    draft = folder.with_name("installing")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    if importlib.util.find_spec("pip"):
        installer = [sys.executable, "-m", "pip", "install", "--no-input", "--retries", "2"]
    elif uv := shutil.which("uv"):
        installer = [uv, "pip", "install", "--python", sys.executable]
    else:
        raise TilescopeError(f"installing Triton {release} needs pip or uv; run `python -m ensurepip`")
    command = [*installer, "--no-deps", "--only-binary", ":all:", "--target", str(draft / "site"), f"triton=={release}"]
    # The user's index settings apply. Their constraints would pin the very release that we want to vary.
    environment = {**os.environ, "PIP_CONSTRAINT": os.devnull, "PIP_USER": "0", "TMPDIR": str(draft)}
    try:
        with (
            tempfile.TemporaryFile("w+", errors="replace") as log,
            Progress(f"Installing Triton {release} (once, up to 1 GB)", patience=0) as progress,
            child(command, stdout=log, stderr=log, env=environment) as pip,
        ):
            progress.advance(0)
            while True:
                try:
                    status = pip.wait(1)
                    break
                except subprocess.TimeoutExpired:
                    progress.advance(0)
            log.seek(0)
            if status:
                raise TilescopeError(f"cannot install Triton {release}: {_cause(log.read())}")
        shutil.rmtree(folder, ignore_errors=True)
        (draft / "site").rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _cause(log: str) -> str:
    if "No space left" in log:
        return f"the disk is full; free some space, or point TILESCOPE_CACHE away from {shown(cache_dir())}"
    if re.search(r"ConnectionError|ProxyError|Connection (broken|refused)|timed out|name resolution|dns error", log):
        return "the package index cannot be reached; check the network and pip's index settings"
    if "No matching distribution" in log or "No solution found" in log:
        python = f"{sys.version_info.major}.{sys.version_info.minor}"
        return f"the index has no wheel of it for Python {python} on this platform (3.11 on x86-64 Linux has them all)"
    return (log.strip().splitlines() or ["the installer was killed"])[-1]
