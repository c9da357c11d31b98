import argparse
import sys
import warnings

from fedify_netlify.cli.options import add_config, add_json, wrong_call
from fedify_netlify.cli.terminal import note, print_report


def configure(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    add_json(parser)
    parser.add_argument("--out", metavar="DIR", help="the functions' folder (default: Netlify's)")
    parser.add_argument(
        "--check", action="store_true", help="write nothing; print a diff and exit 1 if outdated"
    )
    parser.add_argument(
        "--remove-stale",
        action="store_true",
        help="delete exported files that the YAML no longer has, and accept the loss of the "
        "events that wait for those functions",
    )


def run(args: argparse.Namespace) -> int:
    from fedify_netlify.config import load
    from fedify_netlify.export import export
    from fedify_netlify.export.files import shown
    from fedify_netlify.generated.models.export_report import ExportedFilesReport

    if args.check and args.remove_stale:
        wrong_call("--check changes nothing, so it does not go with --remove-stale.")
    site = load(args.config)
    with warnings.catch_warnings(record=True) as caught:
        # The model generator says which part of a schema a model leaves out.
        warnings.simplefilter("always", UserWarning)
        result = export(site, out=args.out, check=args.check, remove_stale=args.remove_stale)
    for text in dict.fromkeys(str(warning.message) for warning in caught):
        note(f"warning: {text}")
    names = {
        kind: [shown(path, site.root) for path in getattr(result, kind)]
        for kind in ("changed", "unchanged", "stale", "removed")
    }
    if args.json:
        print_report(ExportedFilesReport(**names, diff=result.diff), indent=2)
    elif args.check and result.diff:
        print(result.diff, end="")
    else:
        for kind, verb in (("changed", "wrote"), ("removed", "removed"), ("unchanged", "current")):
            for name in names[kind]:
                print(verb, name)
        if not any(names.values()):
            print("nothing to export: no queue has a consumer")
    if args.check and result.changed:
        print("Exported files are out of date: run `fedify-netlify export`.", file=sys.stderr)
    if result.stale:
        print(
            f"The YAML no longer has {', '.join(names['stale'])}. While a stale function is "
            "deployed it still takes its events, and once it is gone Netlify drops those that "
            "wait for it. When none wait, run `fedify-netlify export --remove-stale`.",
            file=sys.stderr,
        )
    return 1 if result.stale or (args.check and result.changed) else 0
