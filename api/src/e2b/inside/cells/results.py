"""Values and figures, in the forms of E2B's `Result`. kernel.py runs in the same module."""

from __future__ import annotations

import base64
import contextlib
import io
import json
import sys
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

PYPLOT = "matplotlib.pyplot"
# Each has a method `_repr_FORMAT_`, by Jupyter's convention.
FORMATS = "html", "markdown", "svg", "png", "jpeg", "pdf", "latex", "json", "javascript"

# What the running cell has shown.
shown: list[dict[str, Any]] = []


def is_a(value: object, module: str, name: str) -> bool:
    """Without importing the library."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def forms_of(value: Any) -> dict[str, Any]:
    text = repr(value)
    forms: dict[str, Any] = {"text": text[1:-1] if type(value) is str else text}
    for name in FORMATS:
        # As in Jupyter, a form that cannot be made is left out.
        with contextlib.suppress(Exception):
            form = getattr(type(value), f"_repr_{name}_")(value)
            form = form[0] if isinstance(form, tuple) else form
            form = base64.b64encode(form).decode() if isinstance(form, bytes) else form
            forms[name] = as_json(form)
    with contextlib.suppress(Exception):
        if isinstance(value, (dict, list)):
            forms["json"] = as_json(value)
        elif is_a(value, "pandas", "DataFrame"):
            rows = json.loads(
                value.to_json(orient="values", date_format="iso", double_precision=15)
            )
            forms["data"] = {
                str(column): [row[at] for row in rows] for at, column in enumerate(value.columns)
            }
    if is_a(value, "matplotlib.figure", "Figure"):
        image = io.BytesIO()
        try:
            value.savefig(image, format="png", bbox_inches="tight")
        finally:
            if PYPLOT in sys.modules:
                sys.modules[PYPLOT].close(value)
        forms["png"] = base64.b64encode(image.getvalue()).decode()
    return forms


def as_json(value: object) -> Any:
    """A copy, or an error if it has no form in strict JSON."""
    return json.loads(json.dumps(value, allow_nan=False))


def show(value: object, main: bool = False) -> None:
    shown.append({"type": "result", "is_main_result": main, **forms_of(value)})


def display(*values: object) -> None:
    for value in values:
        show(value)


def show_figures(*_: object, **__: object) -> None:
    """Stands in for `pyplot.show`. Each open figure becomes a result, and is closed."""
    pyplot = sys.modules.get(PYPLOT)
    if pyplot is not None and hasattr(pyplot, "get_fignums"):
        display(*map(pyplot.figure, pyplot.get_fignums()))


class PyplotFinder:
    """Replaces `show` when pyplot is imported. MPLBACKEND would reach subprocesses too."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == PYPLOT else None
        if spec is not None:
            loader: Any = spec.loader
            load = loader.exec_module

            def load_and_patch(module: Any) -> None:
                load(module)
                module.show = show_figures

            loader.exec_module = load_and_patch
        return spec


if PYPLOT in sys.modules:
    vars(sys.modules[PYPLOT])["show"] = show_figures
else:
    sys.meta_path.insert(0, PyplotFinder())
