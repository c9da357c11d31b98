"""A key that is added to the schema is read and checked with no code of its own."""

import pytest

from fedify_netlify import ConfigError, load
from fedify_netlify.config.shapes import shape_flaws, validator_of
from fedify_netlify.config.yaml_nodes import parse_yaml
from fedify_netlify.config.yaml_values import YamlValues

TEXT = {"type": "string"}
CRON = {"properties": {"cron": TEXT}, "required": ["cron"], "additionalProperties": False}
EVERY = {"properties": {"every": {"type": "integer"}}, "additionalProperties": False}
KEYS = {
    "schedule": {"oneOf": [TEXT, {"type": "object", **CRON}, {"type": "object", **EVERY}]},
    "paths": {"anyOf": [TEXT, {"type": "array", "items": TEXT, "uniqueItems": True}]},
    "limit": {"oneOf": [{"type": "integer", "exclusiveMinimum": 0}, {"enum": ["none"]}]},
    "mail": {"type": "string", "format": "email"},
    "flags": {"type": "object", "additionalProperties": {"type": ["boolean", "string"]}},
    "free": {},
}


def read(text):
    schema = {"type": "object", "properties": KEYS}
    values = YamlValues(parse_yaml(text.encode()), schema)
    return values.root, [cause for _, _, cause in shape_flaws(values, validator_of(schema))]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("schedule: 5", "5"),
        ("schedule: {every: 5}", {"every": 5}),
        ("paths: [1, no]", ["1", "no"]),
        ("limit: 3", 3),
        ("limit: none", "none"),
        ("flags: {a: true, b: no, c: 'true'}", {"a": True, "b": "no", "c": "true"}),
        ("free: {a: [1, 1.5, null, x]}", {"a": [1, 1.5, None, "x"]}),
    ],
)
def test_the_schema_gives_a_value_its_type(text, value):
    assert read(text) == ({text.partition(":")[0]: value}, [])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("schedule: {corn: x}", "unknown key 'corn': did you mean 'cron'?"),
        ("schedule: {every: x}", "expected a whole number, not 'x'"),
        ("paths: {a: b}", "expected text or a list, such as [a, b]"),
        ("paths: [a, a]", "it must not repeat an item"),
        ("limit: 0", "it must be more than 0, not 0"),
        ("limit: nonee", "unknown value 'nonee': did you mean 'none'?"),
        ("mail: nobody", "it must have the format email"),
    ],
)
def test_any_keyword_is_checked_and_worded(text, cause):
    assert read(text)[1] == [cause]


def test_patterns_take_any_letter_and_no_last_line_feed(project):
    queue = "queues: {q: {consumer: {type: python, handler: %s}}}"
    site = load(project.configure(queue % "'café:fédération'"))
    assert site.queue_configs["q"].consumer.handler == "café:fédération"
    with pytest.raises(ConfigError, match="wrong form"):
        load(project.configure(queue % '"app:f\\n"'))
