"""A listener's `actor` is the one that real Fedify would have authenticated."""

import pytest

from fedify_netlify import DoNotRetry
from tests.support.federation import SITE, list_federation

AS = "https://www.w3.org/ns/activitystreams"
HOME = "https://remote.example"
BOB = f"{HOME}/users/bob"
EVE = "https://other.example/eve"
ALIASING = "https://other.example/ns"
SCOPING = "https://other.example/scoping"
UPLOAD = f"{HOME}/media/upload.jsonld"
ALIAS = {"aa": {"@id": f"{AS}#actor", "@type": "@id"}}
TO_AS_ACTOR = {"actor": None, "to": ALIAS["aa"]}
REMOTE = {
    ALIASING: ALIAS,
    SCOPING: {"Custom": {"@id": "urn:custom", "@context": TO_AS_ACTOR}},
    UPLOAD: ALIAS,
    f"{HOME}/schemas/../media/upload.jsonld": ALIAS,
    f"{HOME}.other.example/ns": ALIAS,
}


def follow(*contexts, **members):
    return {"@context": list(contexts), "type": "Follow", "actor": BOB, **members}


async def hear(activity):
    federation, heard = list_federation(), []
    federation.on("Activity")(lambda ctx, activity: heard.append(activity))
    await federation.process_queued_task(
        None, {"type": "inbox", "baseUrl": SITE, "activity": activity}
    )
    return heard


DISGUISES = {
    "second actor": follow(AS, actor=[EVE, BOB]),
    "remote alias": follow(AS, ALIASING, aa=EVE),
    "remote alias before AS": follow(ALIASING, AS, aa=EVE),
    "remote type scope before AS": follow(SCOPING, AS, type=["Follow", "Custom"], to=EVE),
    "upload": follow(AS, UPLOAD, aa=EVE),
    "dot segments": follow(AS, f"{HOME}/schemas/../media/upload.jsonld", aa=EVE),
    "longer host": follow(AS, f"{HOME}.other.example/ns", aa=EVE),
    "scoped remote": follow(AS, {"Follow": {"@id": "as:Follow", "@context": ALIASING}}, aa=EVE),
    "scoped inline": follow(AS, {"Follow": {"@id": "as:Follow", "@context": ALIAS}}, aa=EVE),
    "inline alias": follow(AS, ALIAS, aa=EVE),
    "alias of an alias": follow(AS, {"ab": "actor", "aa": "ab"}, aa={"id": EVE}),
    "prefix": follow(AS, {"a": {"@id": f"{AS}#a", "@prefix": True}}, **{"a:ctor": {"id": EVE}}),
    "vocabulary": follow(AS, {"@vocab": f"{AS}#actor"}, **{"": {"id": EVE}}),
    "full IRI": follow(AS, "http://schema.org/", **{f"{AS}#actor": {"id": EVE}}),
    "nest": follow(AS, "http://schema.org/", **{"@nest": {"as:actor": {"id": EVE}}}),
    "nest's alias": follow(AS, "http://schema.org/", {"n": "@nest"}, n={"as:actor": {"id": EVE}}),
    "actor as a nest": follow(AS, {"actor": "@nest"}, actor={"id": BOB, "as:actor": {"id": EVE}}),
    "actor as a map": follow(
        AS, {"actor": ALIAS["aa"] | {"@container": "@id"}}, actor={"id": BOB, EVE: {}}
    ),
    "embedded context": follow(
        AS, actor={"@context": {"id": None, "x": "@id"}, "id": BOB, "x": EVE}
    ),
    "embedded reset": follow(AS, actor={"@context": None, "id": BOB, "@id": EVE}),
    "reset and alias": follow(AS, actor={"@context": [None, {"x": "@id"}], "id": BOB, "x": EVE}),
    "DID as a prefix": follow(AS, {"did": f"{EVE}/"}, actor="did:key:z6Mk"),
}


@pytest.mark.parametrize("name", DISGUISES)
async def test_an_activity_that_fedify_reads_as_anothers_is_a_dead_letter(fedify, name):
    assert fedify.actor_of(DISGUISES[name], REMOTE).startswith(EVE)
    with pytest.raises(DoNotRetry, match=r"another actor|one origin"):
        await hear(DISGUISES[name])


@pytest.mark.parametrize("context", [ALIASING, {"@import": ALIASING}], ids=["listed", "imported"])
async def test_the_reason_names_the_context(context):
    with pytest.raises(DoNotRetry, match=f"unknown remote context '{ALIASING}'"):
        await hear(follow(AS, context))


async def test_an_unknown_context_cannot_change_core_terms_that_come_after_it(fedify):
    activity = follow(ALIASING, AS, to=EVE)
    assert fedify.actor_of(activity, {ALIASING: TO_AS_ACTOR}) == BOB
    assert await hear(activity) == [activity | {"to": [EVE]}]


@pytest.mark.parametrize(
    "contexts",
    [
        [],
        [AS, f"{HOME}/schemas/litepub-0.1.jsonld", {"@language": "und"}],
        [AS, "https://w3id.org/security/v1", f"{HOME}/apschema/v1.21"],
        [AS, f"{HOME}/contexts"],
        [AS, "https://funkwhale.audio/ns", "http://schema.org"],
        [AS, {"toot": "http://joinmastodon.org/ns#", "extra": {"@id": "toot:x", "@type": "@id"}}],
        [{"@vocab": "_:", "id": "@id", "type": "@type", "actor": ALIAS["aa"], "unused": "@graph"}],
        [AS, {"extra": "loop", "loop": "extra"}],
    ],
    ids=str,
)
async def test_usual_contexts_are_accepted(contexts):
    activity = follow(*contexts, extra=1, object={"@context": ALIASING, "actor": EVE})
    assert await hear(activity) == [activity]


async def test_every_context_that_fedify_preloads_is_accepted(fedify):
    activity = follow(*fedify.preloaded_contexts(), actor={"id": BOB, "type": "Person"})
    assert len(activity["@context"]) > 10
    assert await hear(activity) == [activity]


@pytest.mark.fault("F5")
@pytest.mark.parametrize(
    "context", ["https://purl.archive.org/miscellany/1.0", "https://w3id.org/fep/844e"]
)
async def test_a_well_known_context_is_heard_unless_another_renames_the_actor(context):
    activity = follow(AS, context, type="Like", extra=1)
    assert await hear(activity) == [activity]
    with pytest.raises(DoNotRetry, match="another actor"):
        await hear(follow(AS, context, ALIAS, type="Like", aa=EVE))
