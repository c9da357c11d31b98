import argparse

from fedify_netlify.cli.options import add_config, add_json
from fedify_netlify.cli.terminal import note, print_report
from fedify_netlify.errors import ConfigError
from fedify_netlify.text.printing import printable


def configure(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    add_json(parser)
    parser.add_argument("--out", metavar="DIR", help="the functions' folder (default: Netlify's)")
    parser.add_argument(
        "--migrate", action="store_true", help="run Django's migrations, as a build on Netlify does"
    )


def run(args: argparse.Namespace) -> int:
    from fedify_netlify.config.checking import check_config
    from fedify_netlify.export import export
    from fedify_netlify.export.files import shown
    from fedify_netlify.export.netlify_toml import NetlifyToml
    from fedify_netlify.export.packing import PACKAGES_FOLDER, BuildError
    from fedify_netlify.export.packing.migrations import migrate
    from fedify_netlify.export.packing.pack import pack
    from fedify_netlify.export.packing.size import megabytes
    from fedify_netlify.export.preflight import build_warnings
    from fedify_netlify.generated.models.build_report import BuildReport, PackReport

    report = check_config(args.config)
    if report.problems or report.site is None:
        raise ConfigError(problems=report.problems)
    site = report.site
    warnings = [*map(str, report.warnings), *build_warnings(site)]
    for warning in warnings:
        note(f"warning: {warning}")
    exported = export(site, out=args.out)
    files = [shown(path, site.root) for path in (*exported.changed, *exported.unchanged)]
    stale = [shown(path, site.root) for path in exported.stale]
    packed = pack(site, progress=note)
    excluded = None
    if packed:
        folders = (packed.folder, site.root / PACKAGES_FOLDER)
        needed = (file for folder in folders for file in folder.rglob("*") if file.is_file())
        excluded = NetlifyToml(site.root).harmful_exclusions(packed.functions, needed)
    if args.json:
        details = (
            None
            if packed is None
            else PackReport(
                folder=shown(packed.folder, site.root),
                functions=packed.functions,
                files=[path.as_posix() for path in sorted(packed.sources.files)],
                withheld={path.as_posix(): why for path, why in packed.sources.withheld.items()},
                packages=packed.packages,
                zipped_bytes=packed.size.zipped,
                unzipped_bytes=packed.size.unzipped,
                harmful_exclusions=excluded,
                python=packed.python,
            )
        )
        warnings += packed.warnings if packed else ()
        result = BuildReport(exported=files, stale=stale, pack=details, warnings=warnings)
        print_report(result, indent=2)
    else:
        for name in files:
            print("exported", name)
        if packed:
            size = megabytes(packed.size.zipped)
            print(f"packed {shown(packed.folder, site.root)}: about {size} zipped")
            print("  python:", packed.python)
            print("  files:", _abridged([path.as_posix() for path in sorted(packed.sources.files)]))
            print("  packages:", ", ".join(map(" ".join, packed.packages.items())))
        else:
            print("nothing to pack: no queue has a `python` consumer, and there is no app")
    for path, why in packed.sources.withheld.items() if packed else ():
        note(f"left out {path.as_posix()}: {why}")
    for warning in packed.warnings if packed else ():
        note(f"warning: {warning}")
    if stale:
        note(
            f"warning: the YAML no longer has {', '.join(stale)}. When no events wait for that, "
            "run `fedify-netlify export --remove-stale`."
        )
    if excluded:
        raise BuildError(excluded)
    # Last, so that a build which fails has not changed the database.
    migrate(site, packed.folder if packed else None, asked=args.migrate, say=note)
    return 0


def _abridged(names: list[str], most: int = 12) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return printable(", ".join(names[:most])) + rest or "none"
