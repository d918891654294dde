"""Gathers the secrets that a script could have come by, and replaces them in what is passed on."""

from __future__ import annotations

import base64
import html
import json
import re
import urllib.parse
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from . import literals, naming, scanning, variables
from .scanning import Found

HIDDEN = "[secret]"
_WORD = re.compile(r"[A-Za-z_. -]{,15}|\d{,11}|.{,5}")  # it could stand in the code or on the page by chance
_SETTING = re.compile(r"[\w.:/,+=@-]+")  # such as bfloat16, cuda:0 or a model's name
_CUT_SHORT = 16  # this much of a key's start or end is hidden too, since messages shorten long lines


class Secrets:
    """Finds a script's secrets, and replaces each wherever it stands, in any usual escaping.

    One that is an ordinary word is replaced only in quotes, after the name that it was found with, and in the script's
    output, so that code and prose which use the word stay whole.
    """

    def __init__(
        self,
        code: Sequence[str] = (),
        *,
        prose: Sequence[str] = (),
        arguments: Sequence[str] = (),
        files: Iterable[Path] = (),
        environment: Mapping[str, str] | None = None,
        output: str = "",
        errors: str = "",
    ) -> None:
        """`errors` is the text of the script's exceptions, which many sections of a page repeat."""
        self._bare_code = "\n".join(map(literals.without_text, code))
        self._given = "\n".join([*code, *arguments])
        self._values: set[str] = set()
        self._phrases: dict[str, str] = {}  # ordinary words with their context, and what replaces each
        self._in_output: set[str] = set()
        found = set().union(*map(scanning.in_code, code), *map(scanning.in_prose, prose), _in_arguments(arguments))
        named = list((environment or {}).items())
        for file in files:
            found |= scanning.in_file(file)
            named += _entries(file) if scanning.has_secret_name(file) else []
        for name, value in named:
            found |= scanning.in_text(value) | self._in_variable(name, value.strip())
        for each in found | scanning.in_text(output):
            self._add(each)
        self._values |= {value for value in self._in_output if _holds(errors, value) and _holds(output, value)}
        self._anywhere, self._printed = _Replacer(self._values, self._phrases), _Replacer(self._in_output, {})

    def hidden_in(self, text: str) -> str:
        """Works on code, plain text and HTML."""
        return self._anywhere(text)

    def hidden_in_output(self, text: str) -> str:
        return self._printed(self._anywhere(text))

    def are_in(self, data: bytes) -> bool:
        return any(value.encode(errors="replace") in data for value in self._values if not _WORD.fullmatch(value))

    def _in_variable(self, name: str, value: str) -> set[Found]:
        """A value that the script spells out as a setting is no secret. Any other may show only in what it prints."""
        if variables.is_harmless(name, value):
            return set()
        keys = [] if naming.is_digest([name]) else naming.random_words(value, 16)
        parts = [*naming.secret_parts(name, value), *keys]
        if _SETTING.fullmatch(value) and not parts:
            self._in_output |= set() if _holds(self._given, value) else {value}
            return set()
        is_the_scripts_word = _WORD.fullmatch(value) and _holds(self._given, value)
        return set() if is_the_scripts_word else {Found(part, f"{name}=") for part in (value, *parts)}

    def _add(self, found: Found) -> None:
        """Lines are replaced one by one, so that every line keeps its number."""
        for value in {found.value, *map(str.strip, re.split(r"\\?[\r\n]", found.value))}:
            if len(value) < 4 or (found.before and found.before + value in self._bare_code):
                continue
            is_code = _holds(self._bare_code, value)
            if not is_code and not _WORD.fullmatch(value):
                self._values.add(value)
                continue
            contexts = [('"', '"'), ("'", "'"), *([(found.before, "")] if found.before else [])]
            self._phrases |= {before + value + after: before + HIDDEN + after for before, after in contexts}
            self._in_output |= set() if is_code else {value}


class _Replacer:
    def __init__(self, values: set[str], phrases: Mapping[str, str]) -> None:
        self._phrases = {spell(old): spell(new) for old, new in phrases.items() for spell in (str, html.escape)}
        spellings = {spelling for value in values for spelling in _spellings(value)} | set(self._phrases)
        spellings = {spelling for spelling in spellings if "\n" not in spelling}
        patterns = [_whole(spelling) for spelling in sorted(spellings, key=len, reverse=True)]
        for key in sorted({key for value in values for key in naming.random_words(value, 20)}):
            patterns += [rf"{re.escape(key[:_CUT_SHORT])}[\w+-]*", re.escape(key[-_CUT_SHORT:])]
        self._pattern = re.compile("|".join(patterns)) if patterns else None

    def __call__(self, text: str) -> str:
        return self._pattern.sub(lambda match: self._phrases.get(match[0], HIDDEN), text) if self._pattern else text


def _spellings(value: str) -> set[str]:
    data = value.encode(errors="replace")
    escaped = {value, repr(value)[1:-1], repr(data)[2:-1], json.dumps(value)[1:-1]}
    encoded = {urllib.parse.quote(data, safe=""), urllib.parse.quote_plus(data), base64.b64encode(data).decode()}
    return encoded | {each for text in escaped for each in (text, html.escape(text), html.escape(text, False))}


def _whole(text: str) -> str:
    """A pattern for `text`. If that is short, it must not be part of a longer word or number."""
    if len(text) >= _CUT_SHORT:
        return re.escape(text)
    start = r"(?:(?<![^\W_])|(?<=\\[nrt]))" * text[0].isalnum()
    return start + re.escape(text) + r"(?![^\W_])" * text[-1].isalnum()


def _holds(text: str, value: str) -> bool:
    return value in text and re.search(_whole(value), text) is not None


def _in_arguments(arguments: Sequence[str]) -> set[Found]:
    found = set()
    for before, word in zip(["", *arguments], arguments):
        name, equals, value = word.partition("=")
        if not equals or not re.fullmatch(r"[\w.+-]+", name) or not value.strip("="):
            name, value = before * before.startswith("-") * (not word.startswith("-")), word
        parts = naming.secret_parts(name, value)
        parts += naming.unnamed_keys(value) if naming.could_be_secret(value) and not naming.is_digest([name]) else []
        found |= scanning.in_text(word) | {Found(part, f"{name}=") for part in parts}
    return found


def _entries(file: Path) -> list[tuple[str, str]]:
    """The values of a file such as `.env` or `.netrc`, which are treated like those of variables."""
    entries = []
    for line in scanning.content(file)[: 1 << 20].decode(errors="replace").splitlines():
        name, value = ["", *re.split(r"[=:]|(?<=password)\s", line, maxsplit=1)][-2:]
        entries += [("".join(name.split()[-1:]) or file.stem, value.strip(" \t\"',"))]
        entries += [("password", line.rpartition(":")[2])] * (file.name == ".pgpass")
    return entries
