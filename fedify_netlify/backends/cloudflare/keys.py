"""Keys as both Cloudflare stores keep them: the parts, as a JSON array."""

from typing import Any

from fedify_netlify.core.jsontext import parse, stringify
from fedify_netlify.core.kv import KvKey, as_key
from fedify_netlify.errors import StoredFormatError
from fedify_netlify.text.logs import get_logger

logger = get_logger()


def encode_key(key: KvKey) -> str:
    return stringify(key)


def decode_key(name: str) -> KvKey | None:
    """None for a name that another program wrote, and that no key could reach."""
    try:
        key = as_key(parse(name))
    except (TypeError, ValueError):
        key = None
    if key is None or encode_key(key) != name:
        logger.warning("Skipping %r, which is not a Fedify key.", name[:200])
        return None
    return key


def decode_value(key: KvKey, text: str) -> Any:
    try:
        return parse(text)
    except ValueError:
        raise StoredFormatError(
            f"The value of {list(key)!r} is not readable JSON. Replace or delete the entry."
        ) from None


def utf8_size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="surrogatepass"))
