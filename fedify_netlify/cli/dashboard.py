import argparse

from fedify_netlify.cli.options import add_config, wrong_call
from fedify_netlify.cli.terminal import note

_REFRESH_SECONDS, _VISIT_SECONDS = 15, 5


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--port", type=int, default=0, help="default: any free one")
    parser.add_argument(
        "--allow-changes", action="store_true", help="offer retry, cancel, skip and the like"
    )
    add_config(parser)


def run(args: argparse.Namespace) -> int:
    import secrets
    import threading

    from fedify_netlify.config import load
    from fedify_netlify.core.runtime import Runtime, SystemClock
    from fedify_netlify.dashboard.app import create_app
    from fedify_netlify.dashboard.board import Board
    from fedify_netlify.dashboard.budget import Budget
    from fedify_netlify.dashboard.readings import Readings
    from fedify_netlify.hosts.local import server
    from fedify_netlify.hosts.local.dev import session

    if not 0 <= args.port <= 65535:
        wrong_call("--port is from 0 to 65535.")
    budget, token = Budget(SystemClock()), secrets.token_urlsafe(24)
    site = load(args.config, runtime=Runtime(transport=budget))
    readings = Readings(_REFRESH_SECONDS, _VISIT_SECONDS, budget.has_requests_to_spare)
    app = create_app(Board(site, readings, may_change=args.allow_changes), token=token)
    try:
        with (
            session.stopping_on_sigterm(),
            server.listen(args.port) as listener,
            server.serving(app, listener),
        ):
            print(f"http://{server.HOST}:{listener.getsockname()[1]}/{token}/", flush=True)
            power = "It can change the site" if args.allow_changes else "It is read-only"
            note(f"Open that address, and keep it to yourself. {power}. Ctrl-C stops it.")
            threading.Event().wait()
    except KeyboardInterrupt:
        pass
    return 0
