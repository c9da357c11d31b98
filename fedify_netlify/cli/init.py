import argparse
import shlex
from pathlib import Path

from fedify_netlify.cli.options import wrong_call
from fedify_netlify.text.printing import printable


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "directory", nargs="?", default=".", metavar="DIR", help="default: the current folder"
    )
    parser.add_argument(
        "--template",
        choices=("minimal", "fastapi", "django", "blog"),
        default="minimal",
        help="a page with a job (the default), the same in FastAPI or Django, or a fediverse "
        "account for a blog",
    )
    parser.add_argument("--feed", metavar="PATH", help="a blog's feed, if it is not found")
    parser.add_argument(
        "--consumer",
        choices=("python", "remote"),
        default="python",
        help="run tasks inside the Netlify function (the default), or on a worker of your own",
    )


def run(args: argparse.Namespace) -> int:
    from fedify_netlify.operations.starter import write_starter

    if args.config:
        wrong_call("init writes its own YAML file. Give it a folder, and no --config.")
    if args.feed is not None and args.template != "blog":
        wrong_call("--feed goes with --template blog.")
    if args.consumer == "remote" and args.template == "blog":
        wrong_call("a blog has no code for a worker to run. Leave out --consumer.")
    folder = Path(args.directory)
    starter = write_starter(folder, args.consumer, template=args.template, feed=args.feed)
    for name in starter.written:
        print("wrote", printable(folder / name))
    for advice in starter.advice:
        print("", *map(printable, advice.split("\n")), sep="\n")
    print("\nTry it, offline:\n")
    if folder.resolve() != Path.cwd():
        print(f"    cd {printable(shlex.quote(str(folder)))}")
    for command in starter.commands:
        print(f"    {command}")
    return 0
