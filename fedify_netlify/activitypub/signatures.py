"""The two HTTP signature schemes of the fediverse."""

import base64
import hashlib
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from email.utils import formatdate
from typing import Any, Final, Literal

from fedify_netlify.activitypub.hosting import Signer
from fedify_netlify.http.addresses import Target

Scheme = Literal["rfc9421", "draft-cavage-http-signatures-12"]
RFC_9421: Final = "rfc9421"
CAVAGE: Final = "draft-cavage-http-signatures-12"
SCHEMES: tuple[Scheme, Scheme] = (RFC_9421, CAVAGE)

_ALGORITHM = '"rsa-v1_5-sha256"'
_COMPONENTS = ("@method", "@target-uri", "@authority", "host", "date", "content-digest")
_LIFETIME_SECONDS = 300

# The part of RFC 8941's dictionaries that `Accept-Signature` uses.
_NAME = r"[a-z*][a-z0-9_.*-]*"
_STRING = r'"(?:[ !#-\[\]-~]|\\["\\])*"'
_PARAMETER = re.compile(rf"; *({_NAME})(?:=({_STRING}|[^;,\s\"]+))?")
_MEMBER = re.compile(rf"(?:^|,)\s*({_NAME})=\(([^()]*)\)((?:{_PARAMETER.pattern})*)")
_PLAIN_COMPONENT = re.compile(r'"(@?[a-z0-9_-]+)"')
_MAX_CHALLENGE_LENGTH = 2048


@dataclass(frozen=True)
class Challenge:
    """What an RFC 9421 signature covers. A server can ask for its own with `Accept-Signature`."""

    label: str = "sig1"
    components: Sequence[str] = _COMPONENTS
    # Values as they are written in the header.
    parameters: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class SignedPost:
    """One POST, ready to be signed in either scheme. `headers` have lower-case names."""

    target: Target
    headers: Mapping[str, str]
    body: bytes = field(repr=False)
    key_id: str
    jwk: Mapping[str, Any] = field(repr=False)
    signer: Signer

    async def headers_in(self, scheme: Scheme) -> dict[str, str]:
        return await (self.rfc_9421(Challenge()) if scheme == RFC_9421 else self._cavage())

    async def rfc_9421(self, challenge: Challenge) -> dict[str, str]:
        headers = self._headers("content-digest", "sha-256=:{}:")
        values = headers | self._derived_components()
        created = int(time.time())
        parameters = {"alg": _ALGORITHM, "keyid": f'"{self.key_id}"', "created": str(created)}
        if "expires" in challenge.parameters:
            parameters["expires"] = str(created + _LIFETIME_SECONDS)
        parameters |= {n: v for n, v in challenge.parameters.items() if n in ("nonce", "tag")}
        names = " ".join(f'"{name}"' for name in challenge.components)
        covered = f"({names})" + "".join(f";{name}={value}" for name, value in parameters.items())
        lines = [f'"{name}": {values[name]}' for name in challenge.components]
        signature = await self._sign([*lines, f'"@signature-params": {covered}'])
        return headers | {
            "signature-input": f"{challenge.label}={covered}",
            "signature": f"{challenge.label}=:{signature}:",
        }

    def challenge_in(self, accept_signature: str) -> Challenge | None:
        """The first request in an `Accept-Signature` header that this key can meet."""
        known = {*_COMPONENTS, *self.headers, *self._derived_components()}
        for member in _MEMBER.finditer(accept_signature[:_MAX_CHALLENGE_LENGTH]):
            asked = dict(_PARAMETER.findall(member[3]))
            items = [_PLAIN_COMPONENT.fullmatch(item) for item in member[2].split()]
            names = [item[1] for item in items if item and item[1] in known]
            ours = {"alg": _ALGORITHM, "keyid": f'"{self.key_id}"'}
            if (
                len(names) == len(items)
                and all(asked.get(name, value) == value for name, value in ours.items())
                and all(re.fullmatch(_STRING, asked.get(name, '""')) for name in ("nonce", "tag"))
            ):
                # Whatever is asked for, the signature must not fit another request or body.
                return Challenge(member[1], tuple(dict.fromkeys([*names, *_COMPONENTS])), asked)
        return None

    async def _cavage(self) -> dict[str, str]:
        headers = self._headers("digest", "SHA-256={}")
        # Without the query, as Mastodon and Fedify check it.
        signed = {"(request-target)": f"post {self.target.path}", **dict(sorted(headers.items()))}
        signature = await self._sign([f"{name}: {value}" for name, value in signed.items()])
        return headers | {
            "signature": f'keyId="{self.key_id}",algorithm="rsa-sha256",'
            f'headers="{" ".join(signed)}",signature="{signature}"'
        }

    def _headers(self, digest_name: str, digest_form: str) -> dict[str, str]:
        digest = base64.b64encode(hashlib.sha256(self.body).digest()).decode()
        # The real time, not the runtime's: it is another server's clock that judges it.
        date = formatdate(usegmt=True)
        host = self.target.authority
        return {**self.headers, "host": host, "date": date, digest_name: digest_form.format(digest)}

    def _derived_components(self) -> dict[str, str]:
        return {
            "@method": "POST",
            "@target-uri": self.target.url,
            "@authority": self.target.authority,
            "@scheme": self.target.scheme,
            "@request-target": self.target.path + self.target.query,
            "@path": self.target.path,
            "@query": self.target.query or "?",
        }

    async def _sign(self, lines: Sequence[str]) -> str:
        return base64.b64encode(await self.signer(self.jwk, "\n".join(lines).encode())).decode()
