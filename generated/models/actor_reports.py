# Written by `fedify-netlify generate` from schemas/actor_reports.schema.json. Do not edit.
from typing import Annotated, Any, Literal

from fedify_netlify.generated.base import Model
from pydantic import Field, StrictBool, StrictInt, StrictStr
from pydantic_core import MISSING


class ActorStatus(Model):
    """
    One actor of the YAML.
    """

    name: StrictStr
    id: StrictStr
    handle: StrictStr
    follows: Literal['accept', 'manual']
    followers: StrictInt
    follow_requests: StrictInt


class PostsReport(Model):
    """
    What `actors posts` prints: each post as other servers get it.
    """

    items: list[dict[str, Any]]


class AccountSummary(Model):
    """
    An account on another server.
    """

    id: StrictStr
    handle: StrictStr | None
    since: Annotated[StrictStr, Field(description='An ISO 8601 instant.')]


class BlockedParty(Model):
    """
    A blocked domain or account.
    """

    id: Annotated[StrictStr, Field(description="A domain, a handle or an account's id.")]


class AccountMove(Model):
    """
    One actor's handles, and how many followers are asked to come along.
    """

    old: StrictStr
    new: StrictStr
    followers: StrictInt


class ActionReport(Model):
    """
    What each other action prints.
    """

    done: Annotated[StrictBool, Field(description='False if there was nothing to change.')]
    id: Annotated[
        StrictStr | MISSING, Field(description='Of the post that `publish` or `reply` made.')
    ] = MISSING


class FeedChanges(Model):
    """
    The ids of the posts that one `sync_feed` changed. `actors sync-feed` prints it.
    """

    published: list[StrictStr] = []
    updated: list[StrictStr] = []
    deleted: Annotated[
        list[StrictStr], Field(description='Hidden now, with a Delete to follow.')
    ] = []
    archived: Annotated[
        list[StrictStr], Field(description='Stored and served, but sent to nobody.')
    ] = []


class ActorsReport(Model):
    """
    What `actors list` prints.
    """

    items: list[ActorStatus]


class AccountsReport(Model):
    """
    What `actors followers`, `requests` and `following` print.
    """

    items: list[AccountSummary]


class BlockedReport(Model):
    """
    What `actors blocked` prints.
    """

    items: list[BlockedParty]


class DomainChangeReport(Model):
    """
    What `actors change-domain` prints.
    """

    done: Annotated[StrictBool, Field(description='False without `--yes`, when it only checks.')]
    old: Annotated[StrictStr, Field(description='The origin that the actors leave.')]
    new: StrictStr
    moves: list[AccountMove]
