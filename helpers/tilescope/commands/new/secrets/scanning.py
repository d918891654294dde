"""Finds the secrets in text, code and files: by Kingfisher's rules for providers' formats, and by their names."""

from __future__ import annotations

import functools
import re
import warnings
from pathlib import Path
from typing import Any, NamedTuple

from ....util.files import cache_dir
from . import literals, naming

_FILE_NAME = re.compile(
    r"\.env(rc|\..*)?|.*\.(env|pem|key|p12|pfx|jks|kdbx|keytab)|[._]netrc|\.(npmrc|pypirc|pgpass|htpasswd|s3cfg)|"
    r"id_(rsa|dsa|ecdsa|ed25519)|kubeconfig|kaggle\.json|"
    r"(.*[._-])?(secrets?|credentials?|passwords?|passwd|token|api[_-]?keys?|service[_-]account)"
    r"(\.(txt|json|ya?ml|toml|ini|cfg|conf))?",
    re.IGNORECASE,
)
_NAME = r"(?<![\w-])(?P<name>[A-Za-z_][\w-]{0,63})"
# Each value is in a lookahead, since it may hold another pair, as a URL does.
_PAIRS = [
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        rf"""{_NAME}["']?\]?[ \t]*[=:][ \t]*(?P<quote>["'])(?=(?P<value>(?:\\.|[^\\\n]){{1,4096}}?)(?P=quote))""",
        rf"""{_NAME}=(?=(?P<value>[^\s"'`;&,()\[\]]{{1,4096}})(?![^\s"'`;&,)\]]))""",
        rf"""^[ \t#-]*{_NAME}[ \t]*[=:][ \t]*(?=(?P<value>[^\s"'(\[]+)[ \t\r]*(?:#.*)?$)""",
        r"""(?<![\w-])--(?P<name>[\w-]{1,64})[ \t]+["']?(?=(?P<value>[^\s"'`-][^\s"'`]*))""",
        r"""\b(?P<name>Bearer)[ \t]+(?=(?P<value>[\w.~+/=-]+))""",
        r"""\b(?P<name>Authorization):[ \t]*\w+[ \t]+(?=(?P<value>[\w.~+/=-]+))""",
        rf"""{_NAME}(?::| is:?)[ \t]+(?=(?P<value>(?=[^\s"']*\d)(?=[^\s"']*[A-Za-z])[^\s"'()\[\],]+))""",
    )
]
_IN_A_URL = re.compile(r"(?<=://)[^\s/:@]*:(?P<value>[^\s/]+)(?=@)")
_SETTING = re.compile(rf"""^[ \t-]*{_NAME}[ \t]*[=:][ \t]*(?P<value>[^\s"'].*?)\s*$""", re.MULTILINE)
_SETTINGS_FILES = (".yaml", ".yml", ".ini", ".cfg", ".conf", ".properties")
LARGEST_FILE = 100 << 20
_LARGEST_TEXT = 4 << 20  # beyond it, only the scanner looks


class Found(NamedTuple):
    """A secret, and the text just before it, by which an ordinary word is told from its other uses."""

    value: str
    before: str = ""


@functools.cache
def _scanner() -> Any:
    """Scanning is offline. Only Kingfisher's `Validator`, which we never make, would contact a provider."""
    from kingfisher_sdk import Rules, Scanner

    return Scanner(Rules(confidence="low", cache_dir=cache_dir() / "secret-rules"))


def _by_format(data: bytes) -> set[Found]:
    found = set()
    for finding in _scanner().scan(data):
        start, end = finding.location["start_offset"], finding.location["end_offset"]
        if finding.visible:
            found.add(Found(finding.secret, data[max(start - 1, 0) : start].decode(errors="ignore").strip()))
            found |= {Found(data[start:end].decode(errors="ignore"))} if finding.is_base64_encoded else set()
    return {each for each in found if naming.could_be_secret(each.value)}


def _by_name(text: str, patterns: list[re.Pattern[str]] = _PAIRS) -> set[Found]:
    found = set()
    for match in (match for pattern in patterns for match in pattern.finditer(text)):
        before = text[match.start("name") : match.start("value")]
        found |= {Found(part, before) for part in naming.secret_parts(match["name"], match["value"])}
    in_urls = (match for match in _IN_A_URL.finditer(text) if naming.could_be_secret(match["value"]))
    return found | {Found(match["value"], text[match.start() : match.start("value")]) for match in in_urls}


def in_text(text: str) -> set[Found]:
    return _by_format(text.encode(errors="replace")) | _by_name(text)


def in_prose(text: str) -> set[Found]:
    """In what a person wrote, a long random word is taken for a key even if nothing names it."""
    return in_text(text) | set(map(Found, naming.unnamed_keys(text)))


def in_code(code: str) -> set[Found]:
    """Only a string or a comment can hold a secret: `token = tokens[0]` does not."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            strings = literals.Literals(code)
    except (SyntaxError, ValueError):
        return in_prose(code)
    found = _by_format(code.encode(errors="replace")) | in_prose("\n".join(literals.comments(code)))
    return found | in_text("\n".join(strings.texts.values())) | set(map(Found, strings.secrets()))


def has_secret_name(path: Path) -> bool:
    return any(_FILE_NAME.fullmatch(name) for name in (path.name, path.resolve().name))


def in_file(path: Path) -> set[Found]:
    """The secrets in a file that is not Python. Its random words may be data, unless its name looks secret."""
    data = content(path)
    text = data[:_LARGEST_TEXT].decode(errors="replace")
    found = _by_format(data) | _by_name(text, _PAIRS + [_SETTING] * (path.suffix in _SETTINGS_FILES))
    return found | set(map(Found, naming.random_words(text, 12) if has_secret_name(path) else ()))


def content(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(LARGEST_FILE)
    except OSError:
        return b""
