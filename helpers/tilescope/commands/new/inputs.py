"""Decides which of the user's files are copied into the folder, and masks the secrets in them."""

from __future__ import annotations

import io
import json
import os
import shutil
import tokenize
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...util.files import cache_dir, shown, write_atomically
from . import secrets
from .case import Case

_KEPT_METADATA = ("kernelspec", "language_info", "tags")
_FORMAT_KEYS = ("cell_type", "output_type", "id", "name", "tags", "image/png")


@dataclass
class Inputs:
    """The files that were copied, masked or left out."""

    script: str  # as the notebook names it
    arguments: list[str] = field(default_factory=list)
    copied: list[str] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)  # each with its reason
    masked: list[str] = field(default_factory=list)

    @property
    def reduced(self) -> str:
        """The name of the reduced script, which must not be that of a file of the user's."""
        return "reduced_again.py" if {"reduced.py", "reduced.launch"} & set(self.copied) else "reduced.py"

    def lines(self) -> list[str]:
        lines = [f"Copied: {', '.join(self.copied)}"]
        lines += [f"Left out: {name} ({reason})" for name, reason in self.left_out.items()]
        if self.left_out:
            lines += ["This run could read what was left out. To rerun it elsewhere, supply what the script needs."]
        if self.masked:
            lines += [f"What looks secret reads {secrets.HIDDEN} in: {', '.join(self.masked)}"]
        return lines


def gather(case: Case, draft: Path, reserved: str) -> Inputs:
    """Copies the script and the files that it used. What must stay out is linked, until `seal`, so that it runs."""
    script = case.script
    name = script.path.name if script.path else "script.ipynb" if script.source.startswith("{") else "script.py"
    name = f"original_{name}" if name == reserved else name
    inputs = Inputs(f"-m {script.module}" if script.module else "::".join(filter(None, [name, script.node])))
    places: dict[Path, str] = {}
    code = [] if script.module or script.saved else [name]
    if not script.module:
        content = script.path.read_bytes() if script.path else script.source  # a file keeps its own encoding
        write_atomically(draft / name, _without_outputs(script.source) if name.endswith(".ipynb") else content)
        inputs.copied.append(name)
    named = {Path(os.path.abspath(word)) for word in case.named_files()}
    for file in case.files():
        roots = (script.folder, Path.cwd())
        relative = next((f.relative_to(r) for f in (file, file.resolve()) for r in roots if f.is_relative_to(r)), None)
        if relative is None or (script.is_at(file) and not script.module):
            if relative is None and (file in named or secrets.has_secret_name(file)):
                inputs.left_out[shown(file)] = "it is outside the script's folder and the working directory"
            continue
        places[file] = str(relative)
        if file.is_relative_to(cache_dir()) or os.path.lexists(draft / relative) or str(relative) == reserved:
            continue
        (draft / relative).parent.mkdir(parents=True, exist_ok=True)
        is_code = case.is_code(file) or script.is_at(file)
        if reason := _why_not(file, relative, is_code, case.secrets):
            inputs.left_out[str(relative)] = reason
            (draft / relative).symlink_to(file)
        else:
            inputs.copied.append(str(relative))
            code += [str(relative)] * is_code
            shutil.copyfile(file, draft / relative)
    for word in case.arguments:
        option, equals, value = word.partition("=") if word.startswith("-") else ("", "", word)
        file = Path(os.path.abspath(value))
        inputs.arguments.append(option + equals + places.get(file, str(file)) if file in named else word)
    inputs.masked = [name for name in code if _masked(draft / name, case.secrets) is not None]
    return inputs


def _why_not(file: Path, relative: Path, is_code: bool, known: secrets.Secrets) -> str | None:
    """Code is copied even if it holds a secret, which is then masked: without it there is nothing to look at."""
    if secrets.has_secret_name(file):
        return "its name looks secret"
    if any(part.startswith(".") for part in relative.parts[:-1]):
        return "it is in a hidden folder"
    if file.stat().st_size > secrets.LARGEST_FILE:
        return f"it is over {secrets.LARGEST_FILE >> 20} MB"
    is_secret = not is_code and (secrets.in_file(file) or known.are_in(file.read_bytes()))
    return "its content looks secret" if is_secret else None


def _without_outputs(source: str) -> str:
    """The notebook's text alone. Its metadata may hold the parameters of a run, or the state of widgets."""
    notebook = json.loads(source)
    for part in (notebook, *notebook["cells"]):
        part["metadata"] = {key: value for key, value in part.get("metadata", {}).items() if key in _KEPT_METADATA}
        part.update({"outputs": []} if "outputs" in part else {})
        part.pop("attachments", None)
    notebook["metadata"].get("kernelspec", {}).pop("env", None)
    return json.dumps(notebook, indent=1)


def _masked(file: Path, known: secrets.Secrets) -> bytes | None:
    """The content of a script or a notebook without the secrets, if it holds any."""
    data = file.read_bytes()
    if file.suffix == ".ipynb":
        notebook = json.loads(data)
        masked = _masked_json(notebook, known)
        return None if masked == notebook else json.dumps(masked, indent=1).encode() + b"\n"
    encoding = tokenize.detect_encoding(io.BytesIO(data).readline)[0]
    text = data.decode(encoding, "surrogateescape")
    hidden = known.hidden_in(text)
    return None if hidden == text else hidden.encode(encoding, "surrogateescape")


def _masked_json(value: Any, known: secrets.Secrets) -> Any:
    """The keys that the notebook format itself gives values to are left alone."""
    if isinstance(value, dict):
        return {key: item if key in _FORMAT_KEYS else _masked_json(item, known) for key, item in value.items()}
    if isinstance(value, list):
        return [_masked_json(item, known) for item in value]
    return known.hidden_in(value) if isinstance(value, str) else value


def seal(draft: Path, inputs: Inputs, known: secrets.Secrets) -> list[Path]:
    """The files to hand over, now without secrets. What the script wrote is left: a rerun writes it again."""
    import nbformat

    from ...render import pages

    ours = {file for file in draft.glob("*") if file.stem in ("investigation", "reduced", "reduced_again")}
    files = [file for file in {*ours, *(draft / name for name in inputs.copied)} if file.is_file()]
    files = sorted(file for file in files if not file.is_symlink())
    notebook = draft / "investigation.ipynb"
    for file in {notebook, *draft.glob("reduced*.py"), *(draft / name for name in inputs.masked)}.intersection(files):
        if (content := _masked(file, known)) is not None:
            write_atomically(file, content)
            if file == notebook:  # highlighting splits a string, so the page is made anew rather than searched
                write_atomically(file.with_suffix(".html"), pages.page(nbformat.read(file, 4), file.stem))
    return files
