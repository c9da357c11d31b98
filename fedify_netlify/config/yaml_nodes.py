"""YAML as PyYAML's nodes, whatever editor saved it.

Scalars stay text, because only the schema knows whether `no` or `010` is a name. Aliases and
merge keys are resolved here, within limits.
"""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode
from yaml.composer import Composer
from yaml.resolver import BaseResolver

from fedify_netlify.text.hints import quoted
from fedify_netlify.text.saved import decode_saved

MAX_BYTES = 1_000_000
MAX_DEPTH = 32
MAX_NODES = 50_000

_PARSER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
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


def place_of(start: Any) -> Place:
    """Of a node or an event."""
    return Place(start.start_mark.line + 1, start.start_mark.column + 1)


def is_null(node: Node) -> bool:
    is_plain = isinstance(node, ScalarNode) and not node.style
    return is_plain and node.value in ("", "~", "null", "Null", "NULL")


def members_of(node: Node) -> dict[str, tuple[Place, Node]]:
    """Each name's place and value. What is no mapping has none."""
    pairs = node.value if isinstance(node, MappingNode) else ()
    return {key.value: (place_of(key), value) for key, value in pairs}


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
        return _Composer(text).document()
    except yaml.MarkedYAMLError as error:
        raise _explained(error, text.split("\n")) from None


class _Composer(Composer, BaseResolver):
    """PyYAML's in Python, since the one in C can be given no limits."""

    def __init__(self, text: str) -> None:
        Composer.__init__(self)
        BaseResolver.__init__(self)
        parser = _PARSER(text)
        self.check_event, self.get_event = parser.check_event, parser.get_event
        self.peek_event: Callable[[], Any] = parser.peek_event
        self._nodes = self._depth = 0
        # How many values and levels each finished node has, with its aliases expanded.
        self._extents: dict[Node, tuple[int, int]] = {}

    def document(self) -> Node:
        found = None
        while self.check_node():
            place, node = place_of(self.peek_event()), self.compose_document()
            if node and not is_null(node):
                if found:
                    raise YamlError(place, "a second document starts here: remove `---`")
                found = node
        if not found:
            raise YamlError(Place(1, 1), "the file is empty: start it with `version: 1`")
        return found

    def compose_node(self, parent: Node | None, index: Node | int | None) -> Node:
        event, counted = self.peek_event(), self._nodes
        place = place_of(event)
        if isinstance(event, yaml.AliasEvent):
            named = self.anchors.get(event.anchor or "")
            if named is None or named not in self._extents:
                message = "no anchor of this name is complete above; quote text that starts with *"
                raise YamlError(place, message)
            self._count(place, *self._extents[named])
            return super().compose_node(parent, index)
        if event.tag and event.tag not in _PLAIN_TAGS:
            raise YamlError(place, "tags are not supported; quote text that starts with !")
        self._count(place, 1, 0)
        # YAML lets an anchor's name be used again, and PyYAML does not.
        self.anchors.pop(event.anchor, None)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        levels = 0
        if isinstance(node, ScalarNode):
            if _UNREADABLE in node.value:
                raise YamlError(place, "this is not valid text: save the file as UTF-8")
            # A tag makes it text, as quotes do.
            node.style = node.style or (event.tag and '"')
        else:
            children = node.value
            if isinstance(node, MappingNode):
                node.value = _merged(node)
                children = [value for _, value in node.value]
            levels = 1 + max((self._extents[child][1] for child in children), default=0)
        self._extents[node] = self._nodes - counted, levels
        return node

    def _count(self, place: Place, nodes: int, levels: int) -> None:
        self._nodes += nodes
        if self._depth + levels > MAX_DEPTH:
            raise YamlError(place, _TOO_DEEP)
        if self._nodes > MAX_NODES:
            message = f"with its aliases expanded, the file holds over {MAX_NODES:,} values"
            raise YamlError(place, message)


def _merged(mapping: MappingNode) -> list[tuple[Node, Node]]:
    """Its pairs, with those of `<<` in that key's place."""
    own: dict[str, tuple[Node, Node]] = {}
    merged: dict[str, tuple[Node, Node]] = {}
    merged_on = 0
    for key, value in mapping.value:
        place = place_of(key)
        if not isinstance(key, ScalarNode):
            raise YamlError(place, "a key must be text; quote a value that starts with {")
        if not key.style and key.value == "<<":
            # YAML readers disagree on which of the two wins.
            if merged_on:
                message = f"duplicate key '<<', also on line {merged_on}: write <<: [*a, *b]"
                raise YamlError(place, message)
            merged_on = place.line
            for source in value.value if isinstance(value, SequenceNode) else [value]:
                if not isinstance(source, MappingNode):
                    raise YamlError(place, "<< merges a mapping, or a list of mappings")
                merged |= {k.value: (k, v) for k, v in source.value if k.value not in merged}
        elif key.value in own:
            first = place_of(own[key.value][0]).line
            message = f"duplicate key {quoted(key.value)}: it is already on line {first}"
            raise YamlError(place, message)
        else:
            own[key.value] = key, value
    return list((merged | own).values())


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
