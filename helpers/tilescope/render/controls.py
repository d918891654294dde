"""Gives an experiment in a notebook a control for one of its parameters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..util.ipython import is_interactive


def control(experiment: Callable[[Any], Any], label: str, choices: Sequence[Any], default: Any) -> Any:
    """Shows `experiment(default)`. In JupyterLab it adds a menu, and a choice there reruns the experiment.

    Where nobody is at the keyboard, as under papermill, the result is only what the experiment gave.
    """
    if not is_interactive():
        return experiment(default)
    import ipywidgets
    from IPython.display import display

    options = list(choices) if default in choices else [*choices, default]
    menu = ipywidgets.Dropdown(options=options, value=default, description=label, style={"description_width": "auto"})
    output = ipywidgets.interactive_output(lambda value: display(experiment(value)), {"value": menu})
    return ipywidgets.VBox([menu, output])
