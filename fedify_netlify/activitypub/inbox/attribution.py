"""Checks that a received activity's `actor` member is the actor that was authenticated.

Fedify authenticates the first actor of the expanded JSON-LD, and listeners read the JSON. Nothing
is expanded or fetched here. Instead, an activity is refused if any other member could expand to
its actor, or if `actor` could be read as another id than it spells.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from fedify_netlify.activitypub.activities import (
    CONTEXT,
    NAMESPACE,
    actors_of,
    as_list,
    id_of,
    origin_of_id,
)
from fedify_netlify.errors import DoNotRetry

_ACTOR = f"{NAMESPACE}actor"

# Exact addresses, since anyone can register a path at w3id.org or purl.archive.org.
_KNOWN_CONTEXT = re.compile(
    r"""https?://(
        www\.w3\.org/ns/(activitystreams(\.jsonld)?|did/v1|cid/v1)
        | w3id\.org/(identity/v1|security/(v[12]|data-integrity/v[12]|multikey/v1))
        | w3id\.org/fep/(22cd|5711|6757|7aa9|844e|ef61)
        | purl\.archive\.org/(socialweb/webfinger|miscellany)(/[0-9]+(\.[0-9]+){0,2})?
        | (joinmastodon\.org|gotosocial\.org|funkwhale\.audio|forgefed\.org)/ns
        | join-lemmy\.org/context\.json
        | litepub\.social/(litepub/)?context\.jsonld
        | schema\.org
    )/?\#?""",
    re.VERBOSE,
)
# Not any path of the actor's server: its other users may upload files there, or have them proxied.
_OWN_CONTEXT_PATH = re.compile(r"/(schemas?|apschema|contexts?|ns)(\.\w+|/\w[\w.-]*)?#?", re.ASCII)

# Terms of the ActivityStreams context. When it comes last, no earlier context can change them.
_CORE_MEMBERS = frozenset(
    {"@context", "id", "type", "actor", "object", "target", "result", "origin", "instrument"}
    | {"to", "cc", "bto", "bcc", "audience", "attributedTo", "context", "inReplyTo", "tag", "url"}
    | {"published", "updated", "name", "summary", "content", "attachment"}
)
_CORE_TYPES = (
    *("Accept", "Add", "Announce", "Block", "Create", "Delete", "Dislike", "Flag", "Follow"),
    *("Ignore", "Invite", "Join", "Leave", "Like", "Listen", "Move", "Offer", "Read", "Reject"),
    *("Remove", "TentativeAccept", "TentativeReject", "Undo", "Update", "View"),
)

# These move members into another node, or make something else of a node.
_RESHAPING = frozenset({"@nest", "@graph", "@included", "@reverse", "@set", "@list", "@value"})
_USUAL_MEANINGS = {"id": ("@id",), "type": ("@type",), "actor": ("as:actor", _ACTOR)}
_USUAL_OPTIONS = (("@type", "@id"), ("@container", "@set"), ("@protected", True))


def check_attribution(activity: Any) -> None:
    """Raises DoNotRetry with the reason."""
    if not isinstance(activity, Mapping) or not (actors := actors_of(activity)):
        raise DoNotRetry("The received activity has no actor.")
    origins = {origin_of_id(actor) for actor in actors}
    origin = origins.pop()
    # Only the first actor is authenticated.
    if origin is None or origins or any(actor != actor.strip() for actor in actors):
        raise DoNotRetry("The received activity's actors are not URLs of one origin.")
    if (activity_id := id_of(activity)) and origin_of_id(activity_id) != origin:
        raise DoNotRetry(
            f"The received activity {activity_id[:120]!r} is not of its actor's origin."
        )
    if not _uses_only_core_terms(activity) and (doubt := next(_doubts(activity, origin), None)):
        raise DoNotRetry(
            "The received activity's JSON-LD may name another actor than its `actor` member, "
            f"because of {doubt}."
        )


def without_unknown_contexts(activity: dict[str, Any]) -> dict[str, Any]:
    """For an activity that is authenticated by its `actor` member, as our own inbox does it.

    A remote context that we do not know can then be left out, and no consumer reads another actor.
    """
    origin = origin_of_id(actors_of(activity)[0])
    contexts = as_list(activity.get("@context"))
    kept = [c for c in contexts if not isinstance(c, str) or (origin and _is_trusted(c, origin))]
    if len(kept) == len(contexts):
        return activity
    return {**activity, "@context": kept if CONTEXT in kept else [CONTEXT, *kept]}


def _uses_only_core_terms(activity: Mapping[str, Any]) -> bool:
    return (
        as_list(activity.get("@context"))[-1:] == [CONTEXT]
        and activity.keys() <= _CORE_MEMBERS
        and activity.get("type") in _CORE_TYPES
        and isinstance(activity["actor"], str)
        and activity["actor"].startswith(("https://", "http://"))
    )


def _doubts(activity: Mapping[str, Any], origin: str) -> Iterator[str]:
    nodes = [activity, *(a for a in as_list(activity["actor"]) if isinstance(a, Mapping))]
    # Every definition counts, whatever its scope and whatever overrides it.
    meanings: dict[str, list[str]] = {}
    for context in _contexts(nodes):
        if not isinstance(context, Mapping):
            if context is not None and not _is_trusted(context, origin):
                yield f"the unknown remote context {str(context)[:120]!r}"
            continue
        for term, definition in context.items():
            if _is_unusual(term, definition):
                yield f"its definition of {term!r}"
            if isinstance(meaning := _meaning(definition), str):
                meanings.setdefault(term, []).append(meaning)
    if any({"id", "@id"} <= node.keys() for node in nodes):
        yield "having both 'id' and '@id'"
    names = [name for node in nodes for name in node if name not in ("@id", *_USUAL_MEANINGS)]
    while names:
        name = names.pop()
        # What follows a prefix, or the vocabulary's IRI, is the end of the name's own IRI.
        if name in _RESHAPING or name in ("id", "@id") or _ACTOR.endswith(name.split(":", 1)[-1]):
            yield f"a member that is or stands for {name[:120]!r}"
        names += meanings.pop(name, ())


def _contexts(nodes: list[Mapping[str, Any]]) -> Iterator[Any]:
    """The nodes' contexts, and those that they import or scope to a term."""
    waiting = [node.get("@context") for node in nodes]
    while waiting:
        context = waiting.pop()
        if isinstance(context, list):
            waiting += context
            continue
        yield context
        if isinstance(context, Mapping):
            waiting.append(context.get("@import"))
            waiting += [d.get("@context") for d in context.values() if isinstance(d, Mapping)]


def _is_trusted(url: object, origin: str) -> bool:
    if not isinstance(url, str):
        return False
    own = url.startswith(origin) and _OWN_CONTEXT_PATH.fullmatch(url, len(origin))
    return bool(own or _KNOWN_CONTEXT.fullmatch(url))


def _is_unusual(term: str, definition: object) -> bool:
    if term in _USUAL_MEANINGS:
        options = definition.items() if isinstance(definition, Mapping) else ()
        return _meaning(definition) not in _USUAL_MEANINGS[term] or any(
            option[0] != "@id" and option not in _USUAL_OPTIONS for option in options
        )
    if term == "@vocab":
        # A relative one, such as "@", could make a keyword of any name.
        return isinstance(definition, str) and ":" not in definition
    # As a prefix, this would rewrite a portable actor's id.
    return term.lower() == "did"


def _meaning(definition: object) -> object:
    return definition.get("@id") if isinstance(definition, Mapping) else definition
