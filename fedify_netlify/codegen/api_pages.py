"""The API reference: a page for each module that has `__all__`, read from the source."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import griffe

from fedify_netlify.errors import FedifyNetlifyError

_PACKAGE = "fedify_netlify"
_NOTICE = "<!-- Written by `fedify-netlify generate` from the docstrings. Do not edit. -->"
_BLOCKING = f"{_PACKAGE}.blocking"
_OPENING = """\
# Python API

Most programs need only the names in the first tables. Code without `await` takes them from
[`fedify_netlify.blocking`](fedify_netlify-blocking.md)."""
_EVERY_MODULE = """\
## Every module

Import a name from the module whose page lists it. Any other module is internal.

| Module | Holds |
|---|---|"""
_BLOCKING_OPENING = """\
Each has the arguments, members and errors of the async one that it links to. Leave out `await`, and
use `for`, `with` and `close()` in place of `async for`, `async with` and `aclose()`. An object's
`asynchronous` is its async twin. See [Work without `await`](../../guides/blocking.md)."""
# Counted from the package.
EVERYDAY_NAMES = {
    "The site": "load Site Site.federation",
    "Defining tasks": "Federation.task Federation.on_task_failure Federation.middleware "
    "DoNotRetry RetryAfter Snooze",
    "Inside a task": "Context Context.step Context.sleep Context.wait_for Context.call Context.map "
    "Context.progress",
    "Starting and following jobs": "Task.enqueue Task.enqueue_many Task.job Job.result Job.status "
    "Job.send Job.cancel Job.retry",
    "Stores": "KvStore.get KvStore.set KvStore.delete KvStore.list "
    "CasKvStore.update CasKvStore.cas",
    "The fediverse": "federation.actors.Actor.publish federation.actors.Actor.followers "
    "Federation.on",
    "Tests": "testing.LocalPlatform testing.LocalPlatform.drain testing.local_platform",
}
_LINE_LENGTH = 88
_UNLISTED = ("_", "model_", "from_wire")
_KINDS = griffe.ParameterKind


def render_api(checkout: Path) -> dict[str, str]:
    """By file name. Nothing is imported, so every version of Python gives the same pages."""
    package = griffe.load(_PACKAGE, search_paths=[checkout], allow_inspection=False)
    assert isinstance(package, griffe.Module)
    modules = sorted(_public_modules(package), key=lambda module: module.path)
    _require_docstrings(modules)
    blocking = [module for module in modules if module.path.startswith(_BLOCKING)]
    modules = [module for module in modules if module not in blocking]
    homes: dict[str, _Home] = {}
    for module in modules:
        for name, item in _exported(module).items():
            homes.setdefault(item.path, _Home(module, name))
    pages = {_file(module): _page(module, homes) for module in modules}
    if blocking:
        pages[_file(blocking[0])] = _blocking_page(blocking, homes)
    listed = sorted([*modules, *blocking[:1]], key=lambda module: module.path)
    rows = [f"| [`{module.path}`]({_file(module)}) | {_summary(module)} |" for module in listed]
    index = [_NOTICE, _OPENING, *_everyday_tables(modules, homes), "", _EVERY_MODULE, *rows, ""]
    return {**pages, "index.md": "\n".join(index)}


class _Home(NamedTuple):
    """The one place that describes an object, which several modules may export."""

    module: griffe.Module
    name: str

    def link(self, text: str = "", member: str = "") -> str:
        anchor = f"{self.name}{member}".lower()
        return f"[`{text or f'{self.module.path}.{self.name}'}`]({_file(self.module)}#{anchor})"


def _everyday_tables(modules: list[griffe.Module], homes: dict[str, _Home]) -> Iterator[str]:
    rows = {}
    for module in modules:
        for name, item in _exported(module).items():
            path, home = f"{module.path}.{name}".removeprefix(f"{_PACKAGE}."), homes[item.path]
            rows[path] = f"| {home.link(name)} | {_summary(item)} |"
            for member, versions in _own_members(item, homes).items():
                link = home.link(f"{name}.{member}", member)
                rows[f"{path}.{member}"] = f"| {link} | {_summary(*versions)} |"
    for title, names in EVERYDAY_NAMES.items():
        if found := [rows[name] for name in names.split() if name in rows]:
            yield from ("", f"| {title} | |", "|---|---|", *found)


def _blocking_page(modules: list[griffe.Module], homes: dict[str, _Home]) -> str:
    by_name = {home.name: home for home in reversed(homes.values())}
    parts = [f"{_NOTICE}\n# {_BLOCKING}", _summary(modules[0]), _BLOCKING_OPENING]
    for module in modules:
        twins = {name: by_name.get(name.removeprefix("Blocking")) for name in _exported(module)}
        links = (twin.link(name) if twin else f"`{name}`" for name, twin in twins.items())
        parts += [f"## `{module.path}`", ", ".join(links)]
    return "\n\n".join(parts) + "\n"


def _public_modules(module: griffe.Module) -> Iterator[griffe.Module]:
    if module.exports:
        yield module
    for member in module.members.values():
        if isinstance(member, griffe.Module):
            yield from _public_modules(member)


def _exported(module: griffe.Module) -> dict[str, griffe.Object]:
    members = {name: module.members[name] for name in sorted(map(str, module.exports or ()))}
    return {name: _defined(member) for name, member in members.items()}


def _defined(member: griffe.Object | griffe.Alias) -> griffe.Object:
    return member.final_target if isinstance(member, griffe.Alias) else member


def _require_docstrings(modules: list[griffe.Module]) -> None:
    public = [item for module in modules for item in (module, *_exported(module).values())]
    if missing := sorted({item.path for item in public if not _text(item)}):
        listed = "".join(f"\n  {path}" for path in missing)
        raise FedifyNetlifyError(f"These are public, so give each a docstring:{listed}")


def _page(module: griffe.Module, homes: dict[str, _Home]) -> str:
    parts = [f"{_NOTICE}\n# {module.path}", _summary(module)]
    for name, item in _exported(module).items():
        parts.append(f"## `{name}`")
        if (home := homes[item.path]) != (module, name):
            parts.append(f"The same as {home.link()}.")
            continue
        parts += [_declaration(item), _text(item)]
        if isinstance(item, griffe.Class):
            if bases := [homes[b.path].link(b.name) for b in item.mro() if b.path in homes]:
                parts.append(f"It extends {', '.join(bases)}.")
            parts += _members(item, homes)
    return "\n\n".join(filter(None, parts)) + "\n"


def _own_members(kind: griffe.Object, homes: dict[str, _Home]) -> dict[str, list[griffe.Object]]:
    """Each with those that it overrides. Left out is what a public base class describes as well."""
    if not isinstance(kind, griffe.Class):
        return {}
    found: dict[str, list[griffe.Object]] = {}
    for owner in (kind, *kind.mro()):
        for name, member in owner.members.items():
            if not name.startswith(_UNLISTED) and isinstance(member, griffe.Object):
                found.setdefault(name, []).append(member)
    described = {c.path for base in kind.mro() if base.path in homes for c in (base, *base.mro())}

    def is_inherited(member: griffe.Object) -> bool:
        return member.path.rpartition(".")[0] in described

    return {
        name: versions
        for name, versions in found.items()
        if not any(map(is_inherited, versions))
        or any(_text(version) for version in versions if not is_inherited(version))
    }


def _members(kind: griffe.Class, homes: dict[str, _Home]) -> Iterator[str]:
    found = _own_members(kind, homes)
    attributes = [name for name in found if found[name][0].is_attribute]
    if attributes:
        yield "\n".join(_attribute(found[name][0], _text(*found[name])) for name in attributes)
    for name in (name for name in found if name not in attributes):
        yield from (f"### `{kind.name}.{name}`", _declaration(found[name][0]), _text(*found[name]))


def _attribute(member: griffe.Object, text: str) -> str:
    annotation = str(getattr(member, "annotation", None) or "")
    if annotation.startswith("Annotated["):
        annotation, text = _field(annotation, text)
    annotation = re.sub(r"\bStrict(Str|Int|Bool)\b", lambda found: found[1].lower(), annotation)
    declared = f"{member.name}: {annotation}" if annotation else member.name
    return f"- `{declared}`" + (f": {' '.join(text.split())}" if text else "")


def _field(annotation: str, text: str) -> tuple[str, str]:
    """The type and the description in a model's `Annotated[TYPE, Field(description=...)]`."""
    nodes = list(ast.walk(ast.parse(annotation)))
    kind = next(node for node in nodes if isinstance(node, ast.Tuple)).elts[0]
    described = (n.value for n in nodes if isinstance(n, ast.keyword) and n.arg == "description")
    return ast.unparse(kind), next(map(ast.literal_eval, described), text)


def _declaration(item: griffe.Object) -> str:
    if isinstance(item, griffe.Function):
        opening = f"{'async ' * ('async' in item.labels)}def {item.name}"
        parameters = [p for p in item.parameters if p.name not in ("self", "cls")]
        code = _call(opening, parameters, f" -> {item.returns}" if item.returns else "")
    elif isinstance(item, griffe.Class):
        bases = ", ".join(map(str, item.bases))
        code = f"class {item.name}({bases})" if bases else f"class {item.name}"
        if parameters := list(item.parameters)[1:]:
            code += "\n\n" + _call(item.name, parameters, "")
    else:
        code = f"{item.name} = {getattr(item, 'value', '...')}"
    # Marked as a stub, since a signature is no example that could run.
    return f"```pyi\n{code}\n```"


def _call(opening: str, parameters: list[griffe.Parameter], ending: str) -> str:
    words: list[str] = []
    for parameter in parameters:
        if parameter.kind is _KINDS.keyword_only and not any(w.startswith("*") for w in words):
            words.append("*")
        words.append(_parameter(parameter))
    if positional := sum(p.kind is _KINDS.positional_only for p in parameters):
        words.insert(positional, "/")
    line = f"{opening}({', '.join(words)}){ending}"
    if len(line) <= _LINE_LENGTH:
        return line
    return "\n".join([f"{opening}(", *(f"    {word}," for word in words), f"){ending}"])


def _parameter(parameter: griffe.Parameter) -> str:
    stars = "*" * (parameter.kind is _KINDS.var_positional)
    stars += "**" * (parameter.kind is _KINDS.var_keyword)
    annotation = f": {parameter.annotation}" if parameter.annotation else ""
    default = f" = {parameter.default}" if parameter.default and not stars else ""
    return f"{stars}{parameter.name}{annotation}{default}"


def _file(module: griffe.Module) -> str:
    return f"{module.path.replace('.', '-')}.md"


def _text(*versions: griffe.Object) -> str:
    """A member with no docstring takes that of the one it overrides."""
    return next((item.docstring.value for item in versions if item.docstring), "")


def _summary(*versions: griffe.Object) -> str:
    return " ".join(_text(*versions).partition("\n\n")[0].split())
