"""A declared schema holds at enqueue, and its exported model agrees with it."""

import json
import sys
from datetime import UTC, datetime
from importlib import import_module

import pytest
from pydantic import TypeAdapter, ValidationError

from fedify_netlify import ConfigError, load
from fedify_netlify.export import export
from fedify_netlify.federation import TaskDataError, encode_task_data
from fedify_netlify.payloads.declared import TaskSchemas, declared_tasks
from fedify_netlify.testing import LocalPlatform
from tests.support.messages import task_message

RESIZE = {
    "$id": "https://schemas.example/resize",
    "type": "object",
    "required": ["imageUrl", "size"],
    "properties": {
        "imageUrl": {"type": "string", "format": "uri"},
        "size": {"$ref": "size.schema.json"},
        "takenAt": {"type": "string", "format": "date-time"},
        "tags": {"type": "array", "items": {"enum": ["a", "b"]}},
    },
    "additionalProperties": False,
}
GOOD = {"imageUrl": "https://example.com/a.png", "size": 64}
FITTING = [GOOD, {**GOOD, "takenAt": datetime(2026, 1, 2, tzinfo=UTC), "tags": {"a"}}]
UNFIT = [
    ({"size": 64}, ("imageUrl",)),
    ({**GOOD, "size": 0}, ("size",)),
    ({**GOOD, "size": "64"}, ("size",)),
    ({**GOOD, "tags": ["a", "c"]}, ("tags", 1)),
    ({**GOOD, "takenAt": "yesterday"}, ("takenAt",)),
    ({**GOOD, "extra": 1}, ("extra",)),
    (None, ()),
]


@pytest.fixture
def site(project, monkeypatch):
    project.write("schemas/resize.schema.json", RESIZE)
    project.write("schemas/size.schema.json", {"type": "integer", "minimum": 1})
    project.configure("""
        stores: {main: {type: netlify-blobs}}
        queues:
          main:
            ordering: {store: main}
            tasks: {resize-image: {schema: schemas/resize.schema.json}}
    """)
    monkeypatch.setattr(sys, "path", [str(project.root), *sys.path])
    yield load()
    for name in [name for name in sys.modules if name.startswith("task_models")]:
        del sys.modules[name]


async def test_an_unfit_payload_is_refused_before_anything_is_reserved(site):
    async with LocalPlatform(site), site:
        federation, queue = site.federation("main"), site.queues["main"]
        with pytest.raises(TaskDataError, match="data.size: must be at least 1"):
            await federation.enqueue_task("resize-image", {**GOOD, "size": 0}, ordering_key="k")
        good, bad = (task_message("resize-image", data=encode_task_data(p)) for p in (GOOD, {}))
        with pytest.raises(TaskDataError, match="data.imageUrl: is missing"):
            await queue.enqueue_many([good, bad], ordering_key="k")
        assert [entry async for entry in site.stores["main"].list()] == []
        await queue.enqueue_many([good, task_message("undeclared")], ordering_key="k")
        (state,) = [entry.value async for entry in site.stores["main"].list()]
    assert state["nextSequence"] == 3


def test_a_mistake_is_named_by_its_path(site):
    schemas = TaskSchemas(site, "main")

    def paths(payload):
        return [path for path, _ in schemas.flaws("resize-image", encode_task_data(payload))]

    assert [paths(payload) for payload in FITTING] == [[], []]
    assert [paths(payload) for payload, _ in UNFIT] == [[path] for _, path in UNFIT]


async def test_the_exported_model_is_a_payload(site):
    export(site)
    from task_models.resize_image import ResizeImage

    payload = ResizeImage(image_url=GOOD["imageUrl"], size=64)
    async with LocalPlatform(site), site:
        await site.federation("main").enqueue_task("resize-image", payload, ordering_key="k")
        assert len([entry async for entry in site.stores["main"].list()]) == 1
    assert payload.to_wire() == GOOD


def test_a_schema_on_the_web_is_not_fetched(site, project):
    project.write("schemas/resize.schema.json", {"$ref": "https://schemas.invalid/other.json"})
    with pytest.raises(ConfigError, match="not fetched"):
        export(site)


def test_any_task_name_gets_a_module_of_its_own(project):
    names = ["sendDigest", "send-digest", "class", "2fa", "한글", "../up", "None"]
    tasks = {name: {"schema": f"{index}.json"} for index, name in enumerate(names)}
    declared = declared_tasks(load(project.configure(queues={"main": {"tasks": tasks}})))
    assert len({task.module for task in declared}) == len(names)
    for task in declared:
        compile(f"from task_models.{task.module} import {task.class_name}", "import", "exec")


def holding(member, **more):
    return {"type": "object", "properties": {"a": member}, **more}


INTEGER = {"type": "integer"}
WITH_ID = {"$id": "https://schemas.invalid/v1/job", "$defs": {"n": INTEGER}}


@pytest.mark.parametrize(
    ("name", "schema", "fitting", "unfit"),
    [
        ("list", {"type": "array", "items": INTEGER}, [1], ["1"]),
        ("union", {"oneOf": [{"type": "string"}, holding(INTEGER)]}, {"a": 1}, 1),
        ("titled", holding({"type": "number"}, title="Other"), {"a": 1}, {"a": "1"}),
        ("tree", holding({"$ref": "#"}), {"a": {"a": {}}}, {"a": 1}),
        ("model", holding(INTEGER), {"a": 1}, {"a": "1"}),
        ("a", holding(holding(INTEGER)), {"a": {"a": 1}}, {"a": 1}),
        ("job", holding({"$ref": "#/$defs/Job"}, **{"$defs": {"Job": INTEGER}}), {"a": 1}, 1),
        ("own", holding({"$ref": WITH_ID["$id"] + "#/$defs/n"}, **WITH_ID), {"a": 1}, {"a": "1"}),
        ("near", holding({"$ref": "https://schemas.invalid/v1/n.json"}, **WITH_ID), {"a": 1}, 1),
        ("shared", holding({"$ref": "../common.json#/$defs/n"}), {"a": 1}, {"a": "1"}),
    ],
)
def test_any_shape_of_schema_gets_a_working_model(site, project, name, schema, fitting, unfit):
    project.write("schemas/n.json", INTEGER)
    project.write("common.json", {"$defs": {"n": INTEGER}})
    project.write("schemas/task.json", json.dumps(schema).encode("utf-16"))
    site = load(project.configure(queues={"q": {"tasks": {name: {"schema": "schemas/task.json"}}}}))
    export(site)
    (task,) = declared_tasks(site)
    model = TypeAdapter(getattr(import_module(f"task_models.{task.module}"), task.class_name))
    model.validate_python(fitting)
    with pytest.raises(ValidationError):
        model.validate_python(unfit)


def test_check_refuses_a_limits_key_that_the_schema_lacks(project):
    project.write("row.json", {"type": "object", "properties": {"tenant": {"type": "string"}}})
    task = {"schema": "row.json", "rate": {"limit": "1/s", "key": "tenat"}}
    project.configure(
        queues={"main": {"store": "main", "tasks": {"row": task}}},
        stores={"main": {"type": "netlify-blobs"}},
    )
    assert "did you mean 'tenant'" in project.run("check").out
