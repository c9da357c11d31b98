import argparse
import logging
import os

from fedify_netlify.cli.options import add_config, wrong_call
from fedify_netlify.invocation.log_records import with_task_facts


def configure(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on")
    parser.add_argument(
        "--port",
        type=_port,
        default=os.environ.get("PORT") or "8000",
        help="default: PORT, or 8000",
    )
    parser.add_argument(
        "--only",
        choices=("netlify", "cloudflare"),
        help="only serve Netlify's remote queues, or only pull Cloudflare's (default: both)",
    )


def run(args: argparse.Namespace) -> int:
    from fedify_netlify.backend_api.traits import queue_traits
    from fedify_netlify.config import load
    from fedify_netlify.errors import ConfigError
    from fedify_netlify.hosts.worker.process import run_worker
    from fedify_netlify.hosts.worker.service import remote_queues

    site = load(args.config)
    serves = args.only in (None, "netlify") and bool(remote_queues(site))
    pulled = [
        name
        for name, traits in queue_traits(site.config).items()
        if traits.is_pulled and args.only in (None, traits.config.type)
    ]
    if not serves and not pulled:
        if args.only:
            wrong_call(f"no {args.only} queue in the YAML has a consumer that a worker runs.")
        raise ConfigError(
            "The worker has nothing to run. Give a Netlify queue a consumer of type `remote`, or "
            "a Cloudflare queue a consumer."
        )
    logging.basicConfig(
        handlers=[with_task_facts(logging.StreamHandler(), "%(levelname)s: %(message)s")]
    )
    logging.getLogger("fedify_netlify").setLevel(logging.INFO)
    run_worker(site, address=(args.host, args.port) if serves else None, pulled=pulled)
    return 0


def _port(text: str) -> int:
    if not (text.isascii() and text.isdigit() and int(text) <= 65535):
        raise argparse.ArgumentTypeError(f"{text!r} is not a port from 0 to 65535")
    return int(text)
