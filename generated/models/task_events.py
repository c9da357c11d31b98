# Written by `fedify-netlify generate` from schemas/task_events.schema.json. Do not edit.
from typing import Annotated, Any

from fedify_netlify.generated.base import Model
from pydantic import AwareDatetime, Field, StrictBool, StrictStr


class ScheduledRun(Model):
    """
    The payload of a task that its schedule enqueued.
    """

    scheduled_at: Annotated[
        AwareDatetime,
        Field(
            alias='scheduledAt',
            description='The slot, in UTC. It is the same on a late run and on a retry.',
        ),
    ]
    manual: Annotated[
        StrictBool, Field(description='Someone asked for this run, and `scheduled_at` is when.')
    ] = False


class Deploy(Model):
    """
    A deploy, as Netlify describes it. Its other members are kept under their own names.
    """

    id: Annotated[StrictStr, Field(description="Netlify's id for it.")]
    context: Annotated[StrictStr, Field(description='Such as production or deploy-preview.')]
    ssl_url: Annotated[
        StrictStr | None, Field(alias='sslUrl', description="The site's address.")
    ] = None
    permalink_url: Annotated[
        StrictStr | None, Field(alias='permalinkUrl', description="This deploy's own address.")
    ] = None
    admin_url: Annotated[
        StrictStr | None, Field(alias='adminUrl', description="Its page in Netlify's UI.")
    ] = None
    branch: Annotated[StrictStr | None, Field(description='The branch that was built.')] = None
    commit_ref: Annotated[
        StrictStr | None, Field(alias='commitRef', description="The commit's hash.")
    ] = None
    commit_url: Annotated[
        StrictStr | None, Field(alias='commitUrl', description="The commit's page.")
    ] = None
    commit_message: Annotated[
        StrictStr | None, Field(alias='commitMessage', description="The commit's message.")
    ] = None
    committer: Annotated[StrictStr | None, Field(description='Who made the commit.')] = None
    title: Annotated[StrictStr | None, Field(description="The deploy's title.")] = None
    created_at: Annotated[
        AwareDatetime | None, Field(alias='createdAt', description='When it began.')
    ] = None
    published_at: Annotated[
        AwareDatetime | None,
        Field(alias='publishedAt', description='When it was published, if it was.'),
    ] = None
    manual: Annotated[StrictBool, Field(description='It was uploaded, and not built from Git.')] = (
        False
    )


class DeployedSite(Model):
    """
    The site of a deploy.
    """

    id: Annotated[StrictStr, Field(description="Netlify's id for it.")]
    name: Annotated[StrictStr | None, Field(description='Its name.')] = None
    url: Annotated[StrictStr | None, Field(description='Its address.')] = None
    admin_url: Annotated[
        StrictStr | None, Field(alias='adminUrl', description="Its page in Netlify's UI.")
    ] = None


class FormSubmitted(Model):
    """
    The payload of a task with `trigger: form-submitted`.
    """

    data: Annotated[
        dict[str, Any],
        Field(description='The fields, by name, as the visitor sent them. Most are text.'),
    ]


class DeploySucceeded(Model):
    """
    The payload of a task with `trigger: deploy-succeeded`.
    """

    deploy: Deploy
    site: DeployedSite
