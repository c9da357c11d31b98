"""YAML as a tree of text with places, whatever editor saved it.

Scalars stay text, because only the schema knows whether `no` or `010` is a name. Aliases and
merge keys are resolved here, within limits.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import yaml

from fedify_netlify.text.hints import quoted
from fedify_netlify.text.saved import decode_saved

MAX_BYTES = 1_000_000
MAX_DEPTH = 32
MAX_NODES = 50_000

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_PLAIN_TAGS = {"!", *(f"tag:yaml.org,2002:{t}" for t in ("str", "int", "bool", "map", "seq"))}
_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]")
_HARMLESS_TABS = re.compile(r"^ *\t[ \t]*(?=#|$)", re.MULTILINE)
_TAB_INDENT = re.compile(r"[ -]*\t")
_UNREADABLE = "\ufffd"
_TOO_DEEP = f"the file nests more than {MAX_DEPTH} levels deep"


class Place(NamedTuple):
    """Both count from 1."""

    line: int
    column: int


class YamlError(Exception):
    def __init__(self, place: Place, message: str) -> None:
        self.place = place
        self.message = message


@dataclass
class Node:
    place: Place
    # With aliases expanded.
    size: int = field(default=1, kw_only=True)
    depth: int = field(default=0, kw_only=True)


@dataclass
class Scalar(Node):
    text: str
    plain: bool

    @property
    def is_null(self) -> bool:
        return self.plain and self.text in ("", "~", "null", "Null", "NULL")


@dataclass
class Items(Node):
    items: list[Node]


@dataclass
class Members(Node):
    members: dict[str, tuple[Place, Node]]


def parse_yaml(data: bytes) -> Node:
    """Raises YamlError."""
    if len(data) > MAX_BYTES:
        raise YamlError(Place(1, 1), "the file is over 1 MB, so it is hardly a configuration")
    text = decode_saved(data)
    text = re.sub(r"\r\n?", "\n", text).lstrip("\ufeff").rstrip("\x1a")
    if control := _CONTROL.search(text):
        before = text[: control.start()]
        place = Place(before.count("\n") + 1, len(before) - before.rfind("\n"))
        raise YamlError(place, f"the control character U+{ord(control[0]):04X} is not allowed")
    text = _HARMLESS_TABS.sub(lambda tabs: " " * len(tabs[0]), text)
    try:
        return _Composer(yaml.parse(text, _LOADER)).document()
    except yaml.MarkedYAMLError as error:
        raise _explained(error, text.split("\n")) from None


class _Composer:
    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        self._anchors: dict[str, Node] = {}
        self._nodes = 0

    def document(self) -> Node:
        documents: list[Node] = []
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                node = self._node(next(self._events), 0)
                if isinstance(node, Scalar) and node.is_null:
                    continue
                if documents:
                    raise YamlError(_place(event), "a second document starts here: remove `---`")
                documents.append(node)
        if not documents:
            raise YamlError(Place(1, 1), "the file is empty: start it with `version: 1`")
        return documents[0]

    def _node(self, event: Any, depth: int) -> Node:
        place = _place(event)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                message = "no anchor of this name is complete above; quote text that starts with *"
                raise YamlError(place, message)
            node = self._anchors[event.anchor]
            self._count(place, node.size, depth + node.depth)
            return node
        if event.tag and event.tag not in _PLAIN_TAGS:
            raise YamlError(place, "tags are not supported; quote text that starts with !")
        counted = self._nodes
        self._count(place, 1, depth)
        if isinstance(event, yaml.ScalarEvent):
            if _UNREADABLE in event.value:
                raise YamlError(place, "this is not valid text: save the file as UTF-8")
            node = Scalar(place, event.value, plain=not event.style and not event.tag)
        elif isinstance(event, yaml.SequenceStartEvent):
            items = list(self._children(depth))
            node = Items(place, items, depth=_depth_around(items))
        else:
            members = self._members(depth)
            node = Members(place, members, depth=_depth_around([n for _, n in members.values()]))
        node.size = self._nodes - counted
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _children(self, depth: int) -> Iterator[Node]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield self._node(event, depth + 1)

    def _members(self, depth: int) -> dict[str, tuple[Place, Node]]:
        own: dict[str, tuple[Place, Node]] = {}
        merged: dict[str, tuple[Place, Node]] = {}
        merged_on = 0
        children = self._children(depth)
        for key in children:
            if not isinstance(key, Scalar):
                raise YamlError(key.place, "a key must be text; quote a value that starts with {")
            value = next(children)
            if key.plain and key.text == "<<":
                # YAML readers disagree on which of the two wins.
                if merged_on:
                    message = f"duplicate key '<<', also on line {merged_on}: write <<: [*a, *b]"
                    raise YamlError(key.place, message)
                merged_on = key.place.line
                for source in value.items if isinstance(value, Items) else [value]:
                    if not isinstance(source, Members):
                        raise YamlError(key.place, "<< merges a mapping, or a list of mappings")
                    merged |= {k: v for k, v in source.members.items() if k not in merged}
            elif key.text in own:
                first = own[key.text][0].line
                message = f"duplicate key {quoted(key.text)}: it is already on line {first}"
                raise YamlError(key.place, message)
            else:
                own[key.text] = key.place, value
        return merged | own

    def _count(self, place: Place, nodes: int, depth: int) -> None:
        self._nodes += nodes
        if depth > MAX_DEPTH:
            raise YamlError(place, _TOO_DEEP)
        if self._nodes > MAX_NODES:
            message = f"with its aliases expanded, the file holds over {MAX_NODES:,} values"
            raise YamlError(place, message)


def _depth_around(children: list[Node]) -> int:
    return 1 + max((child.depth for child in children), default=0)


def _place(event: Any) -> Place:
    return Place(event.start_mark.line + 1, event.start_mark.column + 1)


def _explained(error: yaml.MarkedYAMLError, lines: list[str]) -> YamlError:
    """Never quotes the line, which may hold a password."""
    context, problem = error.context or "", error.problem or "this cannot be read"
    opened = "quoted scalar" in context and "escape" not in problem
    mark = error.context_mark if opened or "simple key" in context else error.problem_mark
    place = Place(mark.line + 1, mark.column + 1) if mark else Place(1, 1)
    line = lines[place.line - 1] if place.line <= len(lines) else ""
    if "nesting depth" in problem:
        return YamlError(place, _TOO_DEEP)
    if tab := _TAB_INDENT.match(line):
        return YamlError(Place(place.line, tab.end()), "a tab indents this line: use spaces")
    # The parser stumbles only at the next key, having read this one as text.
    above = [n for n, text in enumerate(lines[: place.line - 1], 1) if text.split("#")[0].strip()]
    for number in [*above[-1:], min(place.line, len(lines))]:
        if (column := lines[number - 1].find(":\xa0")) >= 0:
            message = "a no-break space follows the colon: use an ordinary one"
            return YamlError(Place(number, column + 2), message)
    if "\xa0" in line[: len(line) - len(line.lstrip())]:
        advice = "no-break spaces indent this line: use ordinary ones"
    elif line.startswith("```"):
        advice = "remove the Markdown fence"
    elif opened:
        advice = "close the quote that opens here"
    elif "flow" in context and "${" in line:
        advice = "inside {...} or [...], put quotes around a value with ${NAME}"
    elif "flow" in context and error.context_mark:
        advice = f"check the bracket that opens on line {error.context_mark.line + 1}"
    elif "mapping values" in problem:
        advice = "check the indentation, and quote a value that holds a colon and a space"
    elif "simple key" in context:
        advice = "write `key: value`, with a space after the colon"
    elif "block" in context:
        advice = "check the indentation"
    else:
        advice = "put single quotes around the value"
    return YamlError(place, f"not valid YAML ({problem}): {advice}")
