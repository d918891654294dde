"""Judges a value by its name and its shape. A scanner knows providers' formats, but a password has no format."""

from __future__ import annotations

import os
import re
import string
from collections.abc import Iterable

_ALWAYS = {"password", "passwords", "passwd", "passphrase", "secret", "secrets", "credential", "credentials", "apikey"}
_AT_THE_END = {"pass", "pwd", "pw", "auth", "authorization", "authenticate", "login", "cookie", "creds"}
_SORTS_OF_KEY = {"api", "access", "account", "auth", "private", "license", "signing", "encryption", "master", "hmac"}
_KEYS = {"key", "keys", "token", "tokens", "bearer", "sig", "signature", "webhook", "dsn", "salt", "pat"}
# `password_file` holds no password, and `forward_pass` is no pass.
_ABOUT_ONE = {"file", "path", "dir", "name", "env", "var", "prompt", "field", "type", "mode", "length", "url", "id"}
_SORTS_OF_PASS = {"forward", "backward", "fwd", "bwd", "first", "second", "last", "next", "compiler", "llvm", "mlir"}
# These say that random-looking text is a digest or data.
_DIGEST = re.compile(
    r"sha|md|crc|hash\w*|\w*digest|\w*checksum|fingerprint|commit|rev|revision|git|uuid|guid|etag|cache|path|"
    r"\w*hex|(un)?hexlify|decode|frombuffer|alphabet|vocab|chars|seed|asm|ptx"
)
_SETTINGS = {"true", "false", "none", "null", "auto", "default", "enabled", "disabled", "required", "optional"}
_PLACEHOLDER = re.compile(r"\$\{?[A-Z_]+\}?|\{[^{}]*\}|\{\{.*\}\}|<.*>|%\(\w+\)s|\[secret\]|(.)\1*|[A-Z]+(_[A-Z]+)+")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_CAMEL_CASE = re.compile(
    r"[a-z]{0,14}(?:[A-Z][a-z]{1,14}(?![a-z])|[A-Z]{1,12}(?![A-Z]{2}|[A-Z](?![a-z])|[a-z])|\d{1,4}x?(?!\d))*"
)


def words(name: str) -> list[str]:
    """Splits a name in any of the usual styles, and drops its digits."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def is_credential(name: str) -> bool:
    """Whether the name alone says that its value is secret."""
    *_, before, last = ["", "", *(parts := words(name))]
    if last in _ABOUT_ONE:
        return False
    if last == "pass":
        return bool(before) and before not in _SORTS_OF_PASS
    is_key = last in ("key", "keys", "token") and before in _SORTS_OF_KEY
    return is_key or last in _AT_THE_END or last.endswith("password") or not _ALWAYS.isdisjoint(parts)


def is_digest(names: Iterable[str]) -> bool:
    """Whether one of the names speaks of a hash, a revision or encoded data."""
    return any(_DIGEST.fullmatch(word) for name in names for word in words(name))


def is_setting(value: str) -> bool:
    return value.lower() in _SETTINGS


def could_be_secret(value: str) -> bool:
    """Rules out what is too short to hide, a common setting, a stand-in for a secret, and a path."""
    is_ordinary = len(value) < 4 or is_setting(value) or value in _ALWAYS or _PLACEHOLDER.fullmatch(value)
    return not is_ordinary and not os.path.exists(value)


def secret_parts(name: str, value: str) -> list[str]:
    """What is secret in a value of this name. In this field a token is often text, and a key an argument's name."""
    if not could_be_secret(value):
        return []
    if is_credential(name):
        return [value, *random_words(value, 16)]
    parts = words(name)
    if is_digest([name]) or not (_KEYS | _ALWAYS | _AT_THE_END).intersection(parts):
        return []
    is_token = parts[-1] == "token" and re.fullmatch(r"[\w.+/=~:-]{12,}", value, re.ASCII)
    return [value] * bool(is_token) + random_words(value, 12) + [found[0] for found in _UUID.finditer(value)]


def unnamed_keys(text: str) -> list[str]:
    """The long random words of free text, but for those in a path, or on a line that speaks of a digest."""
    found = []
    for line in text.splitlines():
        if keys := random_words(line, 20):
            rest = [word for word in re.findall(r"\w+", line) if not random_words(word, 12)]
            paths = " ".join(re.findall(r"(?<![\w:/+])(?:~|\.*)/\S+/\S+|/(?:blob|tree|resolve)/\w+|\b_Z\w+", line))
            found += [] if is_digest(rest) else [key for key in keys if key not in paths]
    return found


def random_words(text: str, shortest: int) -> list[str]:
    """The words that hold a run of at least `shortest` letters and digits which no person would have chosen."""
    found = re.findall(rf"[\w+-]{{{shortest},}}", text, re.ASCII)
    found = [word for word in found if any(map(_is_random, re.findall(rf"[A-Za-z0-9]{{{shortest},}}", word)))]
    return found + list(filter(_is_base64, re.findall(r"[\w+/-]{32,}", text, re.ASCII)))


def _is_base64(word: str) -> bool:
    """Whether the word changes case all the time, and has no more punctuation than chance would give it."""
    pieces = re.findall(r"[A-Z]+|[a-z]+|\d+", word)
    is_mixed = all(sum(map(is_of_a_case, pieces)) >= 6 for is_of_a_case in (str.isupper, str.islower))
    return is_mixed and len(word) / len(pieces) < 2.4 and len(re.findall(r"[_+/-]", word)) <= len(word) / 9


def _is_random(run: str) -> bool:
    if run.isdigit() or run.startswith(("0x", "0b")) or string.ascii_lowercase in run.lower():
        return False
    pieces = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", run)
    if len(run) / len(pieces) < 3:
        return True
    is_in_one_case = run.isalpha() and (run.islower() or run.isupper())
    is_a_name = _CAMEL_CASE.fullmatch(run) and any(len(piece) > 3 and piece.istitle() for piece in pieces)
    return len(run) >= 16 and not is_in_one_case and not is_a_name
