"""The API reference: a page for each module that has `__all__`, read from the source."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path

import griffe

from fedify_netlify.errors import FedifyNetlifyError

_PACKAGE = "fedify_netlify"
_NOTICE = "<!-- Written by `fedify-netlify generate` from the docstrings. Do not edit. -->"
_OPENING = """\
# Python API

These pages list every public name, with its signature and its docstring. Import a name from the
module whose page lists it. Any other module is internal.

| Module | Holds |
|---|---|"""
_LINE_LENGTH = 88
_KINDS = griffe.ParameterKind


def render_api(checkout: Path) -> dict[str, str]:
    """By file name. Nothing is imported, so every version of Python gives the same pages."""
    package = griffe.load(_PACKAGE, search_paths=[checkout], allow_inspection=False)
    assert isinstance(package, griffe.Module)
    modules = sorted(_public_modules(package), key=lambda module: module.path)
    _require_docstrings(modules)
    homes: dict[str, str] = {}
    pages = {_file(module): _page(module, homes) for module in modules}
    rows = [f"| [`{module.path}`]({_file(module)}) | {_summary(module)} |" for module in modules]
    return {**pages, "index.md": "\n".join([_NOTICE, _OPENING, *rows, ""])}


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


def _page(module: griffe.Module, homes: dict[str, str]) -> str:
    """`homes` links to what earlier pages describe, since several modules may export one name."""
    parts = [f"{_NOTICE}\n# {module.path}", _summary(module)]
    for name, item in _exported(module).items():
        parts.append(f"## `{name}`")
        if item.path in homes:
            parts.append(f"The same as {homes[item.path]}.")
            continue
        homes[item.path] = f"[`{module.path}.{name}`]({_file(module)}#{name.lower()})"
        parts += [_declaration(item), _text(item)]
        if isinstance(item, griffe.Class):
            parts += _members(item)
    return "\n\n".join(filter(None, parts)) + "\n"


def _members(kind: griffe.Class) -> Iterator[str]:
    """Inherited ones too. A member with no docstring takes that of the one it overrides."""
    found: dict[str, list[griffe.Object]] = {}
    for owner in (kind, *kind.mro()):
        for name, member in owner.members.items():
            if not name.startswith(("_", "model_")) and isinstance(member, griffe.Object):
                found.setdefault(name, []).append(_unwrapped(member))
    texts = {name: next(filter(None, map(_text, found[name])), "") for name in found}
    attributes = [name for name in found if found[name][0].is_attribute]
    if attributes:
        yield "\n".join(_attribute(found[name][0], texts[name]) for name in attributes)
    for name in (name for name in found if name not in attributes):
        yield from (f"### `{kind.name}.{name}`", _declaration(found[name][0]), texts[name])


def _unwrapped(member: griffe.Object) -> griffe.Object:
    """Reads `get = blocking_form(KvStore.get)` as that method, without `async`."""
    call = getattr(member, "value", None)
    if not isinstance(call, griffe.ExprCall) or str(call.function) != "blocking_form":
        return member
    source = call.arguments[0]
    assert isinstance(source, griffe.Expr)
    method = member.modules_collection[source.canonical_path]
    returns = str(method.returns or "").replace("AsyncIterator", "Iterator")
    returns = re.sub(r"AsyncGenerator\[(.*?)(, None)?\]$", r"Iterator[\1]", returns)
    return griffe.Function(
        member.name, parameters=method.parameters, returns=returns, docstring=method.docstring
    )


def _constructed(kind: griffe.Class) -> griffe.Class:
    """The class whose arguments it takes, which `@constructor_of` may name."""
    for decorator in getattr(kind.members.get("__init__"), "decorators", ()):
        original: griffe.Class = kind.modules_collection[
            decorator.value.arguments[0].canonical_path
        ]
        return original
    return kind


def _attribute(member: griffe.Object, text: str) -> str:
    annotation = str(getattr(member, "annotation", None) or "")
    if annotation.startswith("Annotated["):
        annotation, text = _field(annotation, text)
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
        if parameters := list(_constructed(item).parameters)[1:]:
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


def _text(item: griffe.Object) -> str:
    return item.docstring.value if item.docstring else ""


def _summary(module: griffe.Module) -> str:
    return " ".join(_text(module).partition("\n\n")[0].split())
