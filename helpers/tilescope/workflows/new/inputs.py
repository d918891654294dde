"""Which of the user's files go into the folder, and which stay out."""

from __future__ import annotations

import json
import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from ...core.files import cache_dir, shown, write_atomically
from . import secrets
from .case import Case

_LARGEST_COPY = 100 << 20


@dataclass
class Inputs:
    script: str  # as the notebook names it
    arguments: list[str] = field(default_factory=list)
    copied: list[str] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)  # each with its reason
    masked: list[str] = field(default_factory=list)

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
    inputs = Inputs(f"-m {script.module}" if script.module else name)
    places: dict[Path, str] = {}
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
        if reason := _why_not(file, relative, is_module=str(file) in case.job.modules or script.is_at(file)):
            inputs.left_out[str(relative)] = reason
            (draft / relative).symlink_to(file)
        else:
            inputs.copied.append(str(relative))
            shutil.copyfile(file, draft / relative)
    for word in case.arguments:
        option, equals, value = word.partition("=") if word.startswith("-") else ("", "", word)
        file = Path(os.path.abspath(value))
        inputs.arguments.append(option + equals + places.get(file, str(file)) if file in named else word)
    inputs.masked = [name for name in inputs.copied if _masked(draft / name, case.secrets) is not None]
    return inputs


def _why_not(file: Path, relative: Path, is_module: bool) -> str | None:
    """Code is copied even if it holds a secret, which is then masked: without it there is nothing to look at."""
    if secrets.has_secret_name(file):
        return "its name looks secret"
    if any(part.startswith(".") for part in relative.parts[:-1]):
        return "it is in a hidden folder"
    if file.stat().st_size > _LARGEST_COPY:
        return f"it is over {_LARGEST_COPY >> 20} MB"
    return "its content looks secret" if not is_module and secrets.in_file(file) else None


def _without_outputs(source: str) -> str:
    notebook = json.loads(source)
    for cell in notebook["cells"]:
        cell.update({"outputs": []} if "outputs" in cell else {})
    return json.dumps(notebook, indent=1)


def _masked(file: Path, known: secrets.Secrets) -> bytes | None:
    """Its content without the secrets, if it holds any."""
    text = file.read_bytes().decode(errors="surrogateescape")
    hidden = known.hidden_in(text)
    return None if hidden == text else hidden.encode(errors="surrogateescape")


def seal(draft: Path, inputs: Inputs, known: secrets.Secrets) -> list[Path]:
    """The files to hand over, now without secrets. What the script wrote is left: a rerun writes it again."""
    ours = (file for file in draft.glob("*") if file.stem in ("investigation", "reduced", "reduced_again"))
    files = [file for file in {*ours, *(draft / name for name in inputs.copied)} if file.is_file()]
    files = sorted(file for file in files if not file.is_symlink())
    for file in files:
        if (content := _masked(file, known)) is not None:
            write_atomically(file, content)
    return files
