# Written by `fedify-netlify generate` from schemas/pack_records.schema.json. Do not edit.
from typing import Annotated, Literal

from fedify_netlify.generated.base import Model
from pydantic import ConfigDict, Field, StrictBool, StrictInt, StrictStr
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


Import = TypeAliasType(
    "Import",
    Annotated[
        tuple[StrictInt, StrictStr, Literal['needed', 'optional', 'never run']],
        Field(max_length=3, min_length=3),
    ],
)


class CodeRead(Model):
    """
    A `Code` of export/packing/syntax.py, which explains the members.
    """

    model_config = ConfigDict(
        extra='forbid',
    )
    task: StrictStr
    is_djangos_task: StrictBool
    imports: list[Import]
    computes_imports: StrictBool
    names: list[StrictStr]
    may_call: list[StrictStr]
    strings: list[StrictStr]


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


File = TypeAliasType("File", Annotated[list[CodeRead], Field(min_length=1)])


class FilesRead(Model):
    """
    What the pack's version of Python prints of the files whose syntax it has read.
    """

    files: Annotated[
        list[File],
        Field(description="For each, the module outside its tasks and then each task's body."),
    ]
