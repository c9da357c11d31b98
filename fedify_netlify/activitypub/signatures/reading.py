"""Reads what a request's signatures claim, and checks all that can be checked without a key."""

import base64
import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import quote, urlencode

import http_sf

from fedify_netlify.activitypub.signatures.scheme_names import CAVAGE, RFC_9421, Scheme
from fedify_netlify.activitypub.signatures.signing import derived_components
from fedify_netlify.http.addresses import Target, parse_target
from fedify_netlify.http.errors import AddressRefusedError
from fedify_netlify.http.messages import Refusal, Request

WINDOW_SECONDS = 3600
MAX_SIGNATURES = 3
MAX_HEADER_LENGTH = 8192
MAX_KEY_ID_LENGTH = 2048

_HASHES = {"sha-256": hashlib.sha256, "sha-512": hashlib.sha512}
_DRAFT_PARAMETER = re.compile(r'\s*([A-Za-z]+)\s*=\s*(?:"([^"]*)"|([0-9]+(?:\.[0-9]+)?))\s*(?:,|$)')
_SECONDS = re.compile(r"[0-9]{1,15}(\.[0-9]{1,9})?")


@dataclass(frozen=True)
class SignatureClaim:
    """That the holder of a key signed one of `texts`, each of which pins down the request."""

    scheme: Scheme
    key_id: str
    algorithm: str | None
    texts: Sequence[bytes] = field(repr=False)
    signature: bytes = field(repr=False)


def read_claims(request: Request, origin: str, now: float) -> list[SignatureClaim]:
    """At least one, or a Refusal.

    `origin` stands in for the Host header, which a proxy may rewrite and a replayer may choose.
    """
    if "signature" not in request.headers:
        raise _refused("the request has no HTTP signature")
    site = parse_target(origin)
    path, _, query = (request.raw_target or _target_of(request)).partition("?")
    target = Target(site.scheme, site.host, site.port, path, query and f"?{query}")
    headers = {**request.headers, "host": target.authority}
    if "signature-input" not in headers:
        return [_draft_claim(request, target, headers, now)]
    inputs, signatures = _dictionary(headers, "signature-input"), _dictionary(headers, "signature")
    claims, refusals = [], []
    for label in list(inputs)[:MAX_SIGNATURES]:
        try:
            signature = signatures.get(label, (None,))[0]
            claims.append(_rfc_claim(request, target, headers, now, inputs[label], signature))
        except Refusal as refusal:
            refusals.append(refusal)
    if not claims:
        raise refusals[0] if refusals else _refused("Signature-Input is empty")
    return claims


def _rfc_claim(
    request: Request,
    target: Target,
    headers: Mapping[str, str],
    now: float,
    member: Any,
    signature: object,
) -> SignatureClaim:
    items, parameters = member
    if not isinstance(items, list) or not isinstance(signature, bytes):
        raise _refused("Signature-Input and Signature do not fit together")
    if any(type(name) is not str or options for name, options in items):
        raise _refused("only plain components, without parameters, can be verified")
    names = [name for name, _ in items]
    covered = set(names)
    if len(covered) < len(names):
        raise _refused("the signature covers a component twice")
    has_path = "@request-target" in covered or (
        "@path" in covered and ("@query" in covered or not target.query)
    )
    has_target = "@target-uri" in covered or (has_path and covered & {"@authority", "host"})
    _require(
        {
            "@method": "@method" in covered,
            "@target-uri": has_target,
            "content-digest": "content-digest" in covered or not _has_body(request),
        }
    )
    created, expires = parameters.get("created"), parameters.get("expires")
    if type(created) is not int or type(expires) not in (int, type(None)):
        raise _refused("the signature needs `created`, and its times must be integers")
    _check_times(now, created, expires)
    if "content-digest" in covered:
        digests = _dictionary(headers, "content-digest")
        _check_digests([(name, value) for name, (value, _) in digests.items()], request.body)
    values = {**headers, **derived_components(request.method, target)}
    lines = [f'"{name}": {_value(values, name)}' for name in names]
    try:
        lines.append(f'"@signature-params": {http_sf.ser([member])}')
    except (ValueError, OverflowError):
        raise _refused("Signature-Input is malformed") from None
    algorithm = str(parameters["alg"]) if "alg" in parameters else None
    return SignatureClaim(
        RFC_9421, _key_id(parameters.get("keyid")), algorithm, [_text(lines)], signature
    )


def _draft_claim(
    request: Request, target: Target, headers: Mapping[str, str], now: float
) -> SignatureClaim:
    parameters = _draft_parameters(_header(headers, "signature"))
    names = parameters.get("headers", "").lower().split()
    if len(set(names)) < len(names):
        raise _refused("the signature covers a header twice")
    _require(
        {
            "(request-target)": "(request-target)" in names,
            "host": "host" in names,
            "date": "date" in names or "(created)" in names,
            "digest": "digest" in names or not _has_body(request),
        }
    )
    times = {f"({n})": parameters[n] for n in ("created", "expires") if n in parameters}
    if not all(map(_SECONDS.fullmatch, times.values())):
        raise _refused("the signature's `created` or `expires` is not a number")
    values = {**headers, **times}
    expires = float(times["(expires)"]) if "(expires)" in times else None
    if "date" in names:
        _check_times(now, _date(_header(headers, "date")), expires)
    if "(created)" in names:
        _check_times(now, float(_value(times, "(created)")), expires)
    if "digest" in names:
        pairs = [part.partition("=") for part in _header(headers, "digest").split(",")]
        digests = [(name.strip().lower(), value) for name, _, value in pairs]
        _check_digests([(n, _base64(v)) for n, v in digests if n in _HASHES], request.body)
    texts = []
    # The draft signs the query. Fedify and older Mastodon leave it out.
    for path in dict.fromkeys([target.path + target.query, target.path]):
        values["(request-target)"] = f"{request.method.lower()} {path}"
        texts.append(_text([f"{name}: {_value(values, name)}" for name in names]))
    key_id, signature = _key_id(parameters.get("keyid")), _base64(parameters.get("signature", ""))
    return SignatureClaim(CAVAGE, key_id, parameters.get("algorithm"), texts, signature)


def _draft_parameters(header: str) -> dict[str, str]:
    header = header.removeprefix("Signature ")
    parameters: dict[str, str] = {}
    position = 0
    while position < len(header):
        match = _DRAFT_PARAMETER.match(header, position)
        if not match or match[1].lower() in parameters:
            raise _refused("the Signature header is malformed")
        parameters[match[1].lower()] = match[3] or match[2]
        position = match.end()
    return parameters


def _dictionary(headers: Mapping[str, str], name: str) -> Any:
    try:
        return http_sf.parse(_header(headers, name).encode("ascii"), tltype="dictionary")
    except (ValueError, OverflowError):
        raise _refused(f"the {name} header is malformed") from None


def _header(headers: Mapping[str, str], name: str) -> str:
    value = _value(headers, name)
    if len(value) > MAX_HEADER_LENGTH:
        raise _refused(f"the {name} header has over {MAX_HEADER_LENGTH:,} characters")
    return value


def _value(values: Mapping[str, str], name: str) -> str:
    if name not in values:
        raise _refused(f"the signature covers {name[:40]!r}, which the request lacks")
    if "\n" in values[name]:
        raise _refused(f"{name[:40]!r} holds a line feed")
    return values[name].strip(" \t")


def _text(lines: Sequence[str]) -> bytes:
    try:
        # As servers decoded the headers, so these are the bytes that were sent.
        return "\n".join(lines).encode("latin-1")
    except UnicodeEncodeError:
        raise _refused("a signed header is not ASCII") from None


def _require(needs: Mapping[str, object]) -> None:
    if missing := [name for name, is_covered in needs.items() if not is_covered]:
        raise _refused(f"the signature must cover {' and '.join(missing)}")


def _has_body(request: Request) -> bool:
    return bool(request.body) or request.method not in ("GET", "HEAD")


def _check_times(now: float, signed: float, expires: float | None) -> None:
    if abs(now - signed) > WINDOW_SECONDS:
        raise _refused("the signature's time is over an hour from ours: check the clock")
    if expires is not None and expires < now:
        raise _refused("the signature has expired")


def _date(text: str) -> float:
    try:
        date = parsedate_to_datetime(text)
        return date.replace(tzinfo=date.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError, IndexError):
        raise _refused("the Date header is not a date") from None


def _check_digests(digests: Sequence[tuple[str, object]], body: bytes) -> None:
    known = [(name, value) for name, value in digests if name in _HASHES]
    if not known:
        raise _refused("the digest must be SHA-256 or SHA-512")
    actual = {name: _HASHES[name](body).digest() for name in dict(known)}
    if any(actual[name] != value for name, value in known):
        raise _refused("the digest is not that of the body")


def _base64(text: str) -> bytes:
    try:
        return base64.b64decode(text.strip(), validate=True)
    except ValueError:
        raise _refused("a digest or signature is not base64") from None


def _key_id(key_id: object) -> str:
    try:
        if isinstance(key_id, str) and len(key_id) <= MAX_KEY_ID_LENGTH and parse_target(key_id):
            return key_id
    except AddressRefusedError:
        pass
    raise _refused("the signature's key id must be an http(s) URL")


def _target_of(request: Request) -> str:
    return f"{quote(request.path, '/@:')}?{urlencode(request.query)}"


def _refused(reason: str) -> Refusal:
    return Refusal(401, reason)
