import argparse
import shlex
import textwrap
from importlib.util import find_spec
from pathlib import Path

from fedify_netlify.cli.options import wrong_call
from fedify_netlify.text.printing import printable

_NEED_MERGING = ("netlify.toml", "package.json", "requirements.txt", ".gitignore")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "directory", nargs="?", default=".", metavar="DIR", help="default: the current folder"
    )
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
    folder = Path(args.directory)
    starter = write_starter(folder, args.consumer)
    for name in starter.written:
        print("wrote", printable(folder / name))
    for name in _NEED_MERGING:
        if name in starter.kept:
            print(f"\nkept {printable(folder / name)}. Add to it what you need of this:\n")
            print(textwrap.indent(starter.kept[name], "    "), end="")
    print("\nTry it, offline:\n")
    if folder.resolve() != Path.cwd():
        print(f"    cd {printable(shlex.quote(str(folder)))}")
    if not find_spec("cryptography"):
        print("    pip install cryptography  # the `delivery` extra, which signs activities")
    print("    fedify-netlify dev -- python producer.py")
    return 0
