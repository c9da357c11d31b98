"""The only place where tests reach the package's private names, and only to read them.

Each is a part that the package wires up by itself, and that users have no reason to see.
"""


def dispatcher_of(platform):
    return platform._dispatcher


def connection_of(database):
    return database._connection


def fediverse_of(federation):
    return federation._fediverse


def directory_of(federation):
    return federation._directory


def tasks_of(federation):
    return federation._tasks


def sharing_of(ledger):
    return ledger._sharing


def scheduler_of(ctx):
    return ctx._job


def is_unwinding(scheduler):
    return scheduler._calls.is_over


def signed_headers(account, method, url, headers, body):
    return account._signed(method, url, headers, body)


def after_deploy(actor):
    """The work of a deploy's task, without its event."""
    return actor._after_deploy()


def is_up_to_date(actor):
    return actor._is_up_to_date()


def block_list_of(actor):
    return actor._sender.blocks.current()
