import argparse
from pathlib import Path


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--check", action="store_true", help="write nothing; exit 1 if stale")


def run(args: argparse.Namespace) -> int:
    from fedify_netlify.cli.app import COMMANDS, build_parser
    from fedify_netlify.codegen import find_checkout, generate
    from fedify_netlify.codegen.manual import generate_manual

    checkout = find_checkout(Path.cwd())
    stale = generate(checkout, check=args.check)
    # Lazily and last, since a command's module may import what has just been mended.
    parsers = (build_parser([name]) for name in COMMANDS)
    stale += generate_manual(checkout, parsers, check=args.check)
    for path in stale:
        print("stale" if args.check else "updated", path.relative_to(checkout))
    if not stale:
        print("generated/ is up to date")
    return 1 if stale and args.check else 0
