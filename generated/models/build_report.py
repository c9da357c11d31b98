# Written by `fedify-netlify generate` from schemas/build_report.schema.json. Do not edit.
from typing import Annotated

from fedify_netlify.generated.base import Model
from pydantic import Field, StrictInt, StrictStr


class PackReport(Model):
    """
    The Python that the functions are deployed with.
    """

    folder: StrictStr
    functions: Annotated[list[StrictStr], Field(description='The functions that use it.')]
    files: Annotated[list[StrictStr], Field(description="The project's files in it.")]
    withheld: Annotated[
        dict[str, StrictStr], Field(description='Why a file was left out, by path.')
    ]
    packages: Annotated[dict[str, StrictStr], Field(description='Versions, by name.')]
    zipped_bytes: Annotated[StrictInt, Field(description='An estimate.')]
    unzipped_bytes: StrictInt
    harmful_exclusions: Annotated[
        StrictStr | None,
        Field(
            description='What to change in netlify.toml, if it keeps part of the pack out of a function.'
        ),
    ]
    python: Annotated[StrictStr, Field(description='The packed version.')]


class BuildReport(Model):
    """
    What `build --json` prints. Paths start at the project's root.
    """

    exported: Annotated[list[StrictStr], Field(description='Every exported file.')]
    stale: Annotated[
        list[StrictStr], Field(description='Exported earlier, no longer in the YAML, and kept.')
    ]
    pack: Annotated[
        PackReport | None, Field(description='Null if no queue has a `python` consumer.')
    ]
    warnings: Annotated[list[StrictStr], Field(description='What does not fail the build.')]
