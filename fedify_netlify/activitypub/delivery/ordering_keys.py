"""The ordering keys under which deliveries wait."""

from hashlib import sha256

from fedify_netlify.core.queue import MessageQueue

_HELD = "fedify-netlify:held"


def server_key(queue: MessageQueue, ordering_key: str, server: str) -> str:
    """As Fedify spells it, if the queue can hold that. Otherwise with hashes for what is long."""
    for key in (f"{ordering_key}\n{server}", f"{_short(ordering_key)}\n{server}"):
        if queue.driver.takes_ordering_key(key):
            return key
    return _short(f"{ordering_key}\n{server}")


def held_key(queue: MessageQueue, host: str) -> str:
    """Of all that the circuit breaker holds for one host."""
    return server_key(queue, _HELD, host)


def held_host(key: str) -> str | None:
    """Undoes `held_key`, unless it had to hash."""
    prefix, _, host = key.partition("\n")
    return host if prefix == _HELD else None


def _short(text: str) -> str:
    return f"sha256:{sha256(text.encode(errors='replace')).hexdigest()[:32]}"
