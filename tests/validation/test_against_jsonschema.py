"""The fast validator that `validate` uses agrees with jsonschema on our own schemas."""

import copy
import json
import random
from pathlib import Path

import jsonschema
import jsonschema_rs
import pytest

from fedify_netlify.errors import ConfigError
from fedify_netlify.payloads.json_schemas import own_schema, user_validator
from fedify_netlify.payloads.problems import schema_flaws

RECORDED = Path(__file__).parents[1] / "data" / "envelopes.jsonl"
VALUES = [None, True, 0, -1, 1.0, 1.5, 2**53, "", "task", "2026-01-02T03:04:05Z", [], [{}], {}]


def altered(record, chance):
    record = part = copy.deepcopy(record)
    while True:
        name = chance.choice(list(part) if isinstance(part, dict) else range(len(part)))
        if not (part[name] and isinstance(part[name], (dict, list)) and chance.random() < 0.7):
            break
        part = part[name]
    if chance.random() < 0.3:
        del part[name]
    else:
        part[name] = chance.choice(VALUES)
    return record


@pytest.mark.parametrize("name", ["envelope", "message"])
def test_both_accept_the_same_altered_records(name):
    schema, chance = own_schema(name), random.Random(1)
    ours, reference = jsonschema_rs.validator_for(schema), jsonschema.Draft202012Validator(schema)
    envelopes = [json.loads(line) for line in RECORDED.read_text("utf-8").splitlines()]
    verdicts = set()
    for envelope in envelopes * 20:
        record = altered(envelope if name == "envelope" else envelope["message"], chance)
        verdicts.add(accepted := reference.is_valid(record))
        assert (schema_flaws(ours, record) == []) == accepted, record
    assert verdicts == {True, False}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('{"type": "strin"}', "#/type .* 'strin' is not one of .*'string'"),
        ('{"type": ["strin"]}', "#/type/0 .* 'strin' is not one of .*'string'"),
        ('{"properties": {"a": {"minimum": "x"}}}', "#/properties/a/minimum .* 'number'"),
        ('{"pattern": "("}', "#/pattern .*regex"),
        ('{"$schema": 5}', r"#/\$schema .* 'string'"),
    ],
)
def test_a_users_invalid_schema_is_explained(text, said, tmp_path):
    (tmp_path / "schema.json").write_text(text)
    with pytest.raises(ConfigError, match=said):
        user_validator(tmp_path / "schema.json")
