"""Renders every file of generated/ and the YAML's reference page, and writes those that differ."""

from collections.abc import Iterable, Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

from fedify_netlify.codegen.clients import render_client
from fedify_netlify.codegen.models import render_models
from fedify_netlify.codegen.reference import render_reference
from fedify_netlify.errors import FedifyNetlifyError

# The start of an app would pay for pydantic, so these lines stay plain JSON.
_WITHOUT_MODELS = {"function_channel.schema.json"}
# Each only lists its shapes at the top, and the code always knows which one it has.
_WITHOUT_ROOT = {"actor_records", "inbox_records", "job_reports", "kv_backup", "kv_report"}
_WITHOUT_ROOT |= {"actor_reports", "pack_records", "queue_reports", "send_report"}
_REPORT_OPTIONS: dict[str, Any] = {
    # A report prints every member, and is made from the few that are known at its start.
    "apply_default_values_for_required_fields": True,
    "base_class_map": {
        "Findings": "fedify_netlify.generated.base.Counted",
        "WaitingKey": "fedify_netlify.generated.base.Hashable",
    },
}


def find_checkout(start: Path) -> Path:
    """The nearest folder, from `start` up, that holds this package's schemas."""
    for folder in (start, *start.parents):
        if (folder / "schemas" / "envelope.schema.json").is_file():
            return folder
    raise FedifyNetlifyError(
        "`generate` rebuilds this package's own bindings: run it in a checkout of fedify-netlify."
    )


def generate(checkout: Path, *, check: bool = False) -> list[Path]:
    """Brings generated/ up to date and returns the files that were stale. `check` writes none."""
    target = checkout / "generated"
    wanted = {target / name: text for name, text in _render(checkout / "schemas").items()}
    if (config := checkout / "schemas" / "config.schema.json").is_file():
        wanted[checkout / "docs" / "reference" / "yaml.md"] = render_reference(config)
    return write_stale(wanted, target.rglob("*.py"), check=check)


def write_stale(wanted: Mapping[Path, str], present: Iterable[Path], *, check: bool) -> list[Path]:
    """Also removes each file of `present` that is not wanted. Returns both kinds."""
    changed = [
        path
        for path, text in wanted.items()
        if not path.is_file() or path.read_text("utf-8", "replace") != text
    ]
    orphans = [path for path in present if path not in wanted]
    if not check:
        for path in changed:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(wanted[path], "utf-8", newline="\n")
        for path in orphans:
            path.unlink()
    return sorted(changed + orphans)


def _render(schemas: Path) -> dict[str, str]:
    rendered = {f"{package}__init__.py": _header() for package in ("", "models/", "clients/")}
    for name in ("base", "calls"):
        template = files(__package__).joinpath(f"{name}.py.template").read_text("utf-8")
        rendered[f"{name}.py"] = _header() + template
    for path in sorted(schemas.glob("*.schema.json")):
        if path.name in _WITHOUT_MODELS:
            continue
        options: dict[str, Any] = {"skip_root_model": _module(path) in _WITHOUT_ROOT}
        options |= _REPORT_OPTIONS if "_report" in path.name else {}
        # pydantic would compile each annotation that is a string, at every start.
        models = render_models(path, disable_future_imports=True, **options)
        rendered[f"models/{_module(path)}.py"] = _header(path) + models
    for path in sorted(schemas.glob("*.openapi.json")):
        rendered[f"clients/{_module(path)}.py"] = _header(path) + render_client(path)
    return rendered


def _module(schema: Path) -> str:
    return schema.name.partition(".")[0]


def _header(schema: Path | None = None) -> str:
    source = f" from schemas/{schema.name}" if schema else ""
    return f"# Written by `fedify-netlify generate`{source}. Do not edit.\n"
