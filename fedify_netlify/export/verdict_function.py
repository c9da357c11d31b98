"""The function that asks a Python handler for a verdict, and the module that it uses."""

from collections.abc import Sequence
from typing import get_args

from pydantic_core import MISSING

from fedify_netlify.backend_api.typescript import (
    DEPLOY_FUNCTIONS,
    MARK,
    VARIABLE_FUNCTION,
    address_expression,
    literal,
    members,
    object_type,
    render,
)
from fedify_netlify.backends.netlify import limits, long_tasks, probes
from fedify_netlify.backends.netlify import settings as netlify_settings
from fedify_netlify.core.durations import milliseconds, parse_duration
from fedify_netlify.core.events import SECRET_HEADERS
from fedify_netlify.export.packed_function import render_config, render_from_pack
from fedify_netlify.export.workload_config import render_pending_limit, render_workload_config
from fedify_netlify.generated.models.config import (
    NetlifyQueueConfig,
    OrderingConfig,
    RemoteConsumer,
)
from fedify_netlify.generated.models.consumer_call import ConsumerVerdict
from fedify_netlify.payloads.json_schemas import own_schema

# From the functions' folder. Netlify takes a folder for a function only if it has an entry file.
SHARED_MODULE = "_fedify-netlify/consumer.mts"


def render_shared_module() -> str:
    verdict = own_schema("consumer_call")["$defs"]["ConsumerVerdict"]
    return render(
        __package__,
        "consumer.mts.template",
        mark=MARK,
        verdict_type=f"type Verdict = {object_type(verdict)};",
        verdicts=literal(get_args(ConsumerVerdict.model_fields["verdict"].annotation)),
        variable=f"export {VARIABLE_FUNCTION}",
        deploy_functions=DEPLOY_FUNCTIONS,
        secret_headers=SECRET_HEADERS,
        from_pack=render_from_pack(),
        limit=milliseconds(limits.FUNCTION_TIMEOUT),
        background_limit=milliseconds(limits.BACKGROUND_TIMEOUT),
        long_ending=literal(long_tasks.EVENT_ENDING),
        reserve=milliseconds(limits.FUNCTION_RESERVE),
        retry_delay=milliseconds(parse_duration(OrderingConfig().retry_delay)),
        longest_sleep=milliseconds(limits.LONGEST_SLEEP),
        pending_limit=render_pending_limit(),
        probe=probes.PROBE_MEMBER,
        answer_event=literal(probes.OWN_EVENT),
        answer_lifetime=milliseconds(probes.ANSWER_LIFETIME),
        answer_priority=probes.PRIORITY,
    )


def render_python_function(
    name: str, queue: NetlifyQueueConfig, included: Sequence[str], *, is_long: bool = False
) -> str:
    function = _render(queue, ["packedPython"], f"packedPython({literal(name)})", is_long)
    return f"{function}\n{render_config(included)}"


def render_remote_function(
    queue: NetlifyQueueConfig, consumer: RemoteConsumer, *, is_long: bool = False
) -> str:
    helpers = ["remoteWorker", *["variable"] * ("${" in consumer.url)]
    return _render(
        queue, helpers, f"remoteWorker(() => {address_expression(consumer.url)})", is_long
    )


def _render(queue: NetlifyQueueConfig, helpers: list[str], ask: str, is_long: bool) -> str:
    options = {
        "digest": literal(probes.function_digest(queue)),
        "contexts": literal(queue.contexts),
    }
    if queue.background or is_long:
        options["background"] = "true"
    if long_tasks.names_of(queue):
        options["takes"] = literal("long" if is_long else "short")
    if queue.ordering is not MISSING:
        delay = milliseconds(netlify_settings.ordering_retry_delay(queue))
        options["ordering"] = f"{{ retryDelayMs: {delay} }}"
    return render(
        __package__,
        "verdict_function.mts.template",
        mark=MARK,
        imports=", ".join(["consume", *helpers]),
        module=literal(f"./{SHARED_MODULE}"),
        members=members({**options, "ask": ask}),
        config=render_workload_config(queue, is_long=is_long),
    )
