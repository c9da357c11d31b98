"""Finds a signature's key and the actor who owns it. Each of the two must name the other."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from fedify_netlify.activitypub.activities import as_list, id_of, origin_of_id, same_id
from fedify_netlify.activitypub.errors import DocumentRefusedError
from fedify_netlify.activitypub.remote import Remote
from fedify_netlify.activitypub.signatures.public_keys import PublicKey, load_public_key

MAX_OWNER_LENGTH = 2048
_MOST_KEYS = 32


@dataclass(frozen=True)
class OwnedKey:
    id: str
    owner: str
    text: str = field(repr=False)
    loaded: PublicKey = field(repr=False, compare=False)


def owned_key(key_id: str, owner: str | None, key: object) -> OwnedKey | None:
    """None unless `key` is a usable key's document, and `owner` a URL."""
    text = _text_of(key)
    if not (text and owner and len(owner) <= MAX_OWNER_LENGTH and origin_of_id(owner)):
        return None
    loaded = load_public_key(text)
    return OwnedKey(key_id, owner, text, loaded) if loaded else None


def owner_of(key: object) -> str | None:
    return id_of(key.get("owner") or key.get("controller")) if isinstance(key, Mapping) else None


async def fetch_key(remote: Remote, key_id: str, recipient: str | None) -> OwnedKey:
    """Raises DeliveryError."""
    address = key_id.partition("#")[0]
    document = await remote.fetch(address, recipient)
    if _text_of(document):
        key = document if same_id(id_of(document), key_id) else None
        owner = owner_of(key)
    else:
        key = _listed(document, key_id)
        owner = owner_of(key) or id_of(document)
    if not key or not owner:
        raise DocumentRefusedError(f"{address[:120]!r} does not hold the key, with its owner.")
    if not (same_id(id_of(document), address) and same_id(owner, address)):
        document = await remote.fetch_by_id(owner, recipient)
    if not (listed := _listed(document, key_id)):
        raise DocumentRefusedError(f"{owner[:120]!r} does not list the key that names it as owner.")
    # Where the owner spells the key out, that is the one which counts.
    found = owned_key(key_id, owner, listed if _text_of(listed) else key)
    if found is None:
        raise DocumentRefusedError(f"{key_id[:120]!r} is no usable RSA, ECDSA or Ed25519 key.")
    return found


def _listed(actor: Mapping[str, Any], key_id: str) -> Any:
    main = as_list(actor.get("publicKey", []))
    for key in (*main, *as_list(actor.get("assertionMethod", [])))[:_MOST_KEYS]:
        if same_id(id_of(key), key_id):
            return key
    # Some servers sign with the actor's own id, and mean its only key.
    return main[0] if len(main) == 1 and same_id(id_of(actor), key_id) else None


def _text_of(key: object) -> str | None:
    if not isinstance(key, Mapping):
        return None
    text = key.get("publicKeyPem") or key.get("publicKeyMultibase")
    return text.strip() if isinstance(text, str) else None
