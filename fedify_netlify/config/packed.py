"""The YAML as `build` has checked it. A function trusts it, and saves building its validators."""

import json
from typing import Any

from fedify_netlify.generated.base import Model
from fedify_netlify.generated.models import config

# Such that no payload in the YAML has it as a key.
_MODEL = "\0model"


def to_plain(value: Any) -> Any:
    """As on the wire, with each model's name. Defaults stay unset: some depend on what is given."""
    if isinstance(value, Model):
        fields = type(value).model_fields
        names = [name for name in fields if name in value.model_fields_set]
        given = {fields[name].alias or name: to_plain(getattr(value, name)) for name in names}
        return {_MODEL: type(value).__name__, **given}
    if isinstance(value, dict):
        return {key: to_plain(member) for key, member in value.items()}
    return list(map(to_plain, value)) if isinstance(value, list) else value


def read(text: bytes) -> config.SiteConfig:
    site: config.SiteConfig = json.loads(text, object_hook=_constructed)
    return site


def _constructed(members: dict[str, Any]) -> object:
    if (name := members.pop(_MODEL, None)) is None:
        return members
    return getattr(config, name).model_construct(**members)
