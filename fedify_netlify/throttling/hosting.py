"""Gives a pipeline its gate. A queue without limits imports none of the rest."""

from fedify_netlify.core.runtime import Runtime
from fedify_netlify.invocation.attempts import Middleware
from fedify_netlify.throttling.limits import Limits


def gates_for(limits: Limits, runtime: Runtime) -> list[Middleware]:
    if not limits.by_task:
        return []
    from fedify_netlify.throttling.gate import Gate

    return [Gate(limits, runtime)]
