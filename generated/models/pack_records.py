# Written by `fedify-netlify generate` from schemas/pack_records.schema.json. Do not edit.
from typing import Annotated

from fedify_netlify.generated.base import Model
from pydantic import Field, StrictInt, StrictStr
from typing_extensions import TypeAliasType

PartsAdditionalProperty = TypeAliasType("PartsAdditionalProperty", tuple[StrictInt, StrictInt])


class LayerSizes(Model):
    """
    A cached layer's sizes.json.
    """

    parts: Annotated[
        dict[str, PartsAdditionalProperty],
        Field(description='Zipped and unzipped bytes, by the name of a package or folder.'),
    ]


class LayerImports(Model):
    """
    A cached layer's imports.json.
    """

    files: Annotated[
        dict[str, list[StrictStr]],
        Field(description='The top-level modules that each file imports.'),
    ]


class ImportCheck(Model):
    """
    The last line that the packed Python prints once it has imported the user's code.
    """

    warnings: list[StrictStr]
    defined: Annotated[
        dict[str, dict[str, StrictStr]],
        Field(description='By queue, the tasks that the imported code defines.'),
    ]
    consumed: Annotated[
        dict[str, dict[str, StrictStr]],
        Field(description='By queue, the tasks that its handler runs.'),
    ]
