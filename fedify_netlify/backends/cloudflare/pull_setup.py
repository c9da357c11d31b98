"""Makes sure that Cloudflare will not delete a message that the pull consumer means to keep."""

from fedify_netlify.backends.cloudflare.leases import Leases
from fedify_netlify.core.wire import given
from fedify_netlify.errors import AuthenticationError, ConfigError, ServiceError, StoredFormatError
from fedify_netlify.generated.models.cloudflare import QueueConsumerSettings
from fedify_netlify.text.logs import get_logger

logger = get_logger()

_SETUP = "wrangler queues consumer http add QUEUE --message-retries 100"
_DEFAULT_RETRIES = 3


async def check_consumer(name: str, leases: Leases, *, retries: int, has_store: bool) -> None:
    """Raises ConfigError if Cloudflare's own settings for the queue would lose messages."""
    try:
        consumers = await leases.consumers()
    except (ServiceError, StoredFormatError) as error:
        if isinstance(error, AuthenticationError) or not has_store:
            raise
        logger.warning(
            "Could not read the settings of the queue %r. Make sure that it allows more than %d "
            "retries. %s",
            name,
            retries,
            error,
        )
        return
    consumer = next((c for c in consumers if given(c.type, "http_pull") == "http_pull"), None)
    if consumer is None:
        raise ConfigError(
            f"The queue {name!r} has no HTTP consumer at Cloudflare. Remove any Worker consumer, "
            f"then run: {_SETUP}"
        )
    has_queue = bool(given(consumer.dead_letter_queue, None))
    if not has_store and not has_queue:
        raise ConfigError(
            f"Dead letters of the queue {name!r} would be lost. Set `dead_letters: {{store: NAME}}`"
            " to a durable store, or give its HTTP consumer a dead-letter queue at Cloudflare."
        )
    limit = given(given(consumer.settings, QueueConsumerSettings()).max_retries, None)
    allowed = _DEFAULT_RETRIES if limit is None else limit
    # One delivery more than the YAML's lets a crash on the last attempt be recorded.
    if allowed > retries:
        return
    problem = (
        f"Cloudflare gives up a message of the queue {name!r} after {allowed} retries, and "
        f"`retries.max: {retries}` needs {retries + 1}. Lower that, or add the consumer again with:"
        f" {_SETUP}"
    )
    if not has_queue:
        raise ConfigError(problem)
    logger.warning("%s", problem)
