"""The two HTTP signature schemes of the fediverse."""

import base64
import hashlib
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from email.utils import formatdate
from functools import lru_cache
from typing import Any, Literal

from fedify_netlify.activitypub.signatures.scheme_names import RFC_9421, Scheme
from fedify_netlify.activitypub.signatures.signers import Signer
from fedify_netlify.http.addresses import Target

_ALGORITHM = "rsa-v1_5-sha256"
_COMPONENTS = ("@method", "@target-uri", "@authority", "host", "date", "content-digest")
_LIFETIME_SECONDS = 300
_MAX_CHALLENGE_LENGTH = 2048


@dataclass(frozen=True)
class Challenge:
    """What an RFC 9421 signature covers. A server can ask for its own with `Accept-Signature`."""

    label: str = "sig1"
    components: Sequence[str] = ()
    """Beside the usual ones: whatever is asked for, it must not fit another request or body."""
    parameters: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class SignedPost:
    """One POST or GET, ready to be signed in either scheme. `headers` have lower-case names."""

    target: Target
    headers: Mapping[str, str]
    body: bytes = field(repr=False)
    key_id: str
    jwk: Mapping[str, Any] = field(repr=False)
    signer: Signer
    method: Literal["POST", "GET"] = "POST"

    async def headers_in(self, scheme: Scheme, with_query: bool = False) -> dict[str, str]:
        """The draft signs a URL's query, but Fedify and older Mastodon want it left out."""
        if scheme == RFC_9421:
            return await self.rfc_9421(Challenge())
        return await self._cavage(with_query)

    async def rfc_9421(self, challenge: Challenge) -> dict[str, str]:
        headers = self._headers("content-digest", "sha-256=:{}:")
        values = headers | derived_components(self.method, self.target)
        created = int(time.time())
        parameters: dict[str, Any] = {"alg": _ALGORITHM, "keyid": self.key_id, "created": created}
        if "expires" in challenge.parameters:
            parameters["expires"] = created + _LIFETIME_SECONDS
        parameters |= {n: v for n, v in challenge.parameters.items() if n in ("nonce", "tag")}
        names = dict.fromkeys([*challenge.components, *self._usual_components()])
        covered = _signature_parameters(tuple(names), tuple(parameters.items()))
        lines = [f'"{name}": {values[name]}' for name in names]
        signature = await self._sign([*lines, f'"@signature-params": {covered}'])
        return headers | {
            "signature-input": f"{challenge.label}={covered}",
            "signature": f"{challenge.label}=:{signature}:",
        }

    def challenge_in(self, accept_signature: str) -> Challenge | None:
        """The first request in an `Accept-Signature` header that this key can meet."""
        import http_sf

        derived = derived_components(self.method, self.target)
        known = {*self._usual_components(), *self.headers, *derived}
        ours = {"alg": _ALGORITHM, "keyid": self.key_id}
        try:
            text = accept_signature[:_MAX_CHALLENGE_LENGTH].encode("ascii")
            members: Any = http_sf.parse(text, tltype="dictionary")
        except (ValueError, OverflowError):
            return None
        for label, (items, asked) in members.items():
            if (
                isinstance(items, list)
                and all(type(name) is str and name in known and not more for name, more in items)
                and all(asked.get(name, value) == value for name, value in ours.items())
                and all(type(asked.get(name, "")) is str for name in ("nonce", "tag"))
            ):
                return Challenge(label, [name for name, _ in items], asked)
        return None

    async def _cavage(self, with_query: bool) -> dict[str, str]:
        headers = self._headers("digest", "SHA-256={}")
        target = f"{self.method.lower()} {self.target.path}{self.target.query * with_query}"
        signed = {"(request-target)": target, **dict(sorted(headers.items()))}
        signature = await self._sign([f"{name}: {value}" for name, value in signed.items()])
        return headers | {
            "signature": f'keyId="{self.key_id}",algorithm="rsa-sha256",'
            f'headers="{" ".join(signed)}",signature="{signature}"'
        }

    def _usual_components(self) -> Sequence[str]:
        return _COMPONENTS if self.method == "POST" else _COMPONENTS[:-1]

    def _headers(self, digest_name: str, digest_form: str) -> dict[str, str]:
        # The real time, not the runtime's: it is another server's clock that judges it.
        headers = {**self.headers, "host": self.target.authority, "date": formatdate(usegmt=True)}
        if self.method == "POST":
            digest = base64.b64encode(hashlib.sha256(self.body).digest()).decode()
            headers[digest_name] = digest_form.format(digest)
        return headers

    async def _sign(self, lines: Sequence[str]) -> str:
        return base64.b64encode(await self.signer(self.jwk, "\n".join(lines).encode())).decode()


@lru_cache(maxsize=64)
def _signature_parameters(names: tuple[str, ...], parameters: tuple[tuple[str, Any], ...]) -> str:
    """Slow to write, and the same for all that one key signs in a second."""
    import http_sf

    member: Any = ([(name, {}) for name in names], dict(parameters))
    return http_sf.ser([member])


def derived_components(method: str, target: Target) -> dict[str, str]:
    return {
        "@method": method,
        "@target-uri": target.url,
        "@authority": target.authority,
        "@scheme": target.scheme,
        "@request-target": target.path + target.query,
        "@path": target.path,
        "@query": target.query or "?",
    }
