"""A program written against a release keeps working: the surface may only grow."""

from tests.compatibility import surface

POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
OPEN_ENDED = ("VAR_POSITIONAL", "VAR_KEYWORD")


def breaks(old, new):
    """How `new` fails a caller of `old`."""
    if new is None:
        yield "it is gone"
        return
    if missing := set(old.get("bases", ())) - set(new.get("bases", ())):
        yield f"it no longer descends from {missing}"
    if old.get("async", False) != new.get("async", False):
        yield "it changed between async and plain"
    now = {
        name: (i, kind, value) for i, (name, kind, value) in enumerate(new.get("parameters", ()))
    }
    for place, (name, kind, default) in enumerate(old.get("parameters", ())):
        if name not in now:
            yield f"{name} is gone"
            continue
        new_place, new_kind, new_default = now.pop(name)
        if new_kind not in (kind, "POSITIONAL_OR_KEYWORD") or (
            kind in POSITIONAL and new_place != place
        ):
            yield f"{name} has moved"
        if default is not None and new_default != default:
            yield f"{name} has another default"
    for name, (_, kind, default) in now.items():
        if default is None and kind not in OPEN_ENDED:
            yield f"{name} is new and required"


def test_every_public_name_takes_the_same_calls(release):
    old = release.read("names")
    new = surface.public_names(old.pop("modules"))
    assert [(name, why) for name in old for why in breaks(old[name], new.get(name))] == []


def test_a_changed_signature_is_noticed():
    def function(*parameters):
        return {"parameters": [[name, POSITIONAL[1], default] for name, default in parameters]}

    old = function(("a", None), ("b", "1"))
    assert list(breaks(old, function(("a", None), ("b", "1"), ("c", "2")))) == []
    assert list(breaks(old, function(("b", "2"), ("c", None)))) == [
        *("a is gone", "b has moved", "b has another default", "c is new and required")
    ]


def test_every_command_takes_the_same_arguments(release):
    old, new = release.read("commands"), surface.commands()
    for name, before in old.items():
        after = new[name]
        assert after.get("nargs") == before.get("nargs"), name
        assert set(after.get("choices", ())) >= set(before.get("choices", ())), name
        assert after.get("required", False) <= before.get("required", False), name
    added = [name for name in new.keys() - old.keys() if name.rpartition(" ")[0] in old]
    assert [name for name in added if new[name].get("required")] == []


def test_every_yaml_key_means_the_same(release):
    old, new = release.read("yaml-keys"), surface.yaml_keys()
    for name, before in old.items():
        after = new[name]
        assert after.get("default") == before.get("default"), name
        assert set(after.get("enum", ())) >= set(before.get("enum", ())), name
        assert after["required"] <= before["required"], name
    sections = {name.rpartition(".")[0] for name in old}
    added = [name for name in new.keys() - old.keys() if name.rpartition(".")[0] in sections]
    assert [name for name in added if new[name]["required"]] == []
