"""Keeps the child's variables in step with those of the function's current invocation."""

import os
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

# OpenSSL and httpx read the first, and requests the second.
_TRUST_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE")


class Environment:
    """What the user's code has set stays, until the function's own value changes."""

    def __init__(self) -> None:
        self._function_folder = Path.cwd()
        self._variables = dict(os.environ)
        self._bundles: dict[tuple[str, str], str] = {}

    def follow(self, environ: Mapping[str, str]) -> None:
        now = {name: value for name, value in environ.items() if name and "=" not in name}
        now |= {name: self._trusted(environ, name) for name in _TRUST_VARIABLES}
        for name in self._variables.keys() - now.keys():
            os.environ.pop(name, None)
        os.environ.update(now.items() - self._variables.items())
        self._variables = now

    def set_deploy(self, context: str | None, url: str | None) -> None:
        """Netlify sets these for builds only, and stores and producers go by them."""
        for name, given in (("CONTEXT", context), ("DEPLOY_URL", url)):
            if value := given or self._variables.get(name):
                os.environ[name] = value
            else:
                os.environ.pop(name, None)

    def _trusted(self, environ: Mapping[str, str], name: str) -> str:
        """The packed Python knows no roots of its own. Node's extra ones count here too."""
        roots = environ.get(name) or environ.get("SSL_CERT_FILE") or _packed_roots()
        extra = environ.get("NODE_EXTRA_CA_CERTS")
        if not extra or extra == roots:
            return roots
        if (roots, extra) not in self._bundles:
            self._bundles[roots, extra] = self._joined(roots, extra)
        return self._bundles[roots, extra]

    def _joined(self, roots: str, extra: str) -> str:
        import tempfile

        try:
            both = [Path(roots).read_bytes(), (self._function_folder / extra).read_bytes()]
        except OSError:
            # Node has warned of it already, and goes on without it too.
            return roots
        with tempfile.NamedTemporaryFile(suffix=".pem", delete=False) as bundle:
            bundle.write(b"\n".join(both))
        return bundle.name


def _packed_roots() -> str:
    """Found without importing certifi, which would slow each start."""
    certifi = find_spec("certifi")
    return str(Path((certifi and certifi.origin) or "").with_name("cacert.pem"))
