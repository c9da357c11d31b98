"""Recognises files that must not be deployed."""

import os
import re
from fnmatch import fnmatch
from pathlib import Path

_SECRET_NAMES = (
    *("*.env", "*.env.*", "*.key", "*.p12", "*.pfx", "*.jks", "*.keystore", "*.kdbx", "*.ppk"),
    *("id_rsa*", "id_ecdsa*", "id_ed25519*", "credentials", "credentials.json", "_netrc"),
    *(f"secret*.{kind}" for kind in ("json", "toml", "yaml", "yml", "txt", "ini")),
)
_SECRET_VARIABLE = re.compile(
    r"AWL_API_KEY.*|NETLIFY_BLOBS_CONTEXT|.*(SECRET|TOKEN|PASSWORD|PASSPHRASE)"
    r"|.*(SECRET|SECRET_ACCESS|PRIVATE|API|SIGNING|ENCRYPTION)_?KEY"
)
# Shorter values, such as "true", would be found anywhere.
_SHORTEST_SECRET = 16
_PEM = re.compile(
    rb"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----.{0,200}?[A-Za-z0-9+/]{40}", re.DOTALL
)
_JWK = re.compile(rb"""\bd\\?["']?\s*[:=]\s*\\?["'][A-Za-z0-9_-]{40}""")


def secret_by_name(path: Path) -> str | None:
    """Why a path, from the project's root, is never packed."""
    if any(part.startswith(".") for part in path.parts):
        return "it is hidden"
    if any(fnmatch(path.name.lower(), pattern) for pattern in _SECRET_NAMES):
        return None if path.suffix == ".py" else "its name is that of a secret"
    return None


def secret_by_content(content: bytes) -> str | None:
    # Without its zero bytes, UTF-16 reads as ASCII.
    text = content.replace(b"\0", b"")
    if _PEM.search(text) or (b"kty" in text and _JWK.search(text)):
        return "it holds a private key"
    for name, value in os.environ.items():
        is_secret = _SECRET_VARIABLE.fullmatch(name) and len(value.strip()) >= _SHORTEST_SECRET
        if is_secret and os.fsencode(value.strip()) in text:
            return f"it holds the value of {name}"
    return None
