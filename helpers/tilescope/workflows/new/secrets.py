"""Tells what looks secret, so that it stays out of a folder that is meant to be passed on."""

from __future__ import annotations

import html
import json
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

HIDDEN = "[secret]"
_NAME = re.compile(
    r"\.env(rc|\..*)?|.*\.(env|pem|key|p12|pfx|jks|kdbx|keytab)|[._]netrc|\.(npmrc|pypirc|pgpass|htpasswd|s3cfg)|"
    r"id_(rsa|dsa|ecdsa|ed25519)|kubeconfig|kaggle\.json|"
    r"(.*[._-])?(secrets?|credentials?|passwords?|passwd|token|api[_-]?keys?|service[_-]account)"
    r"(\.(txt|json|ya?ml|toml|ini|cfg|conf))?",
    re.IGNORECASE,
)
_KEY = r"(?:(?:secret|password|passwd|passphrase|credential)s?|(?:api|access|secret|private|auth)[_-]?key|token)"
_SECRET_KEY = re.compile(rf"{_KEY}$", re.IGNORECASE)
_TOKENS = re.compile(
    r"\b(?:hf_[A-Za-z0-9]{20,}|gh[pousr]_[A-Za-z0-9]{20,}|github_pat_\w{20,}|(?:sk|glpat|pypi|xox[abprs])-[\w-]{20,}|"
    r"A[KS]IA[A-Z0-9]{16}\b|AIza[\w-]{35}|eyJ[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]+)"
)
_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(.*?)(?:-----END|\Z)", re.DOTALL)
_IN_ADDRESS = re.compile(r"://[^\s/:@]*:([^\s/@{}$]{4,})@|\bBearer ([\w.~+/=-]{12,})")
_VALUE = r"[^\s\"'<>{}$][^\s\"']{5,}"
_QUOTED = re.compile(rf"({_KEY})[\"']?\]?(?:: str)?\s*[=:]\s*[\"']({_VALUE})[\"']", re.IGNORECASE)
_BARE = re.compile(rf"({_KEY})[ \t]*[=:][ \t]*({_VALUE})", re.IGNORECASE)
_RANDOM = re.compile(r"(?=[\w+=-]*\d)(?=[\w+=-]*[A-Za-z])[\w+=-]{12,}")
_LOOKED_AT = 4 << 20


def has_secret_name(path: Path) -> bool:
    return any(_NAME.fullmatch(name) for name in (path.name, path.resolve().name))


def in_text(text: str, is_code: bool = False) -> set[str]:
    """The secret values. In code only a literal is one: `token = tokens[0]` is not."""
    found = set(_TOKENS.findall(text)) | {a or b for a, b in _IN_ADDRESS.findall(text)}
    found |= {word for body in _PRIVATE_KEY.findall(text) for word in re.findall(r"[\w+/=]{8,}", body)}
    pairs = _QUOTED.findall(text) + ([] if is_code else _BARE.findall(text))
    return found | {value for key, value in pairs if _could_be(key, value)}


def _could_be(key: str, value: str) -> bool:
    """In this field, a token is as often a piece of text, or its number."""
    return bool(_RANDOM.search(value)) if key.lower().endswith("token") else len(value) >= 6


def in_file(path: Path) -> set[str]:
    try:
        with path.open("rb") as file:
            text = file.read(_LOOKED_AT).decode(errors="replace")
    except OSError:
        return set()
    if not has_secret_name(path):
        return in_text(text, is_code=path.suffix in (".py", ".ipynb") or "\0" in text)
    values = (re.split(r"[=:]", line, maxsplit=1)[-1].strip("= ") or line for line in text.splitlines())
    return in_text(text) | {word for value in values for word in _RANDOM.findall(value)}


@dataclass(frozen=True, repr=False)
class Secrets:
    """The values that a script could have come by, and so might print."""

    values: frozenset[str]

    @classmethod
    def around(cls, code: str, arguments: Sequence[str], files: Iterable[Path]) -> Secrets:
        options = [(word, value) for word, value in zip(arguments, arguments[1:]) if word.startswith("-")]
        named = [*os.environ.items(), *((word, value) for word, value in options if not value.startswith("-"))]
        values = {value for key, value in named if _SECRET_KEY.search(key) and _could_be(key, value)}
        values |= in_text(code, is_code=True) | in_text("\n".join(arguments))
        values |= in_text("\n".join(os.environ.values()), is_code=True)
        return cls(frozenset(value for value in values.union(*map(in_file, files)) if not os.path.exists(value)))

    def hidden_in(self, text: str) -> str:
        for value in sorted(self.values, key=len, reverse=True):
            for spelling in (value, html.escape(value), html.escape(value, False), json.dumps(value)[1:-1]):
                text = text.replace(spelling, HIDDEN)
        return text
