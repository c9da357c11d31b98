# Written by `fedify-netlify generate` from schemas/django_call.schema.json. Do not edit.
from typing import Annotated, Any

from fedify_netlify.generated.base import Model
from pydantic import Field, StrictInt, StrictStr
from pydantic_core import MISSING


class DjangoCall(Model):
    """
    The payload of a Django task, whose name is its module path. The last four say how it was enqueued, where that differs from its definition.
    """

    args: list[Any] | MISSING = MISSING
    kwargs: dict[str, Any] | MISSING = MISSING
    backend: StrictStr | MISSING = MISSING
    queue_name: Annotated[StrictStr | MISSING, Field(alias='queueName')] = MISSING
    priority: Annotated[StrictInt | MISSING, Field(ge=-100, le=100)] = MISSING
    run_after: Annotated[StrictStr | MISSING, Field(alias='runAfter', description='ISO 8601.')] = (
        MISSING
    )
