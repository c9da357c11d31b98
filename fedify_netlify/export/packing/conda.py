"""Installs programs from conda-forge."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from fedify_netlify.export.packing import BuildError

# That of Amazon Linux 2023, on which Netlify's functions run.
LAMBDA_GLIBC = (2, 34)
LAMBDA_PLATFORM = "linux-64"


def this_platform() -> str:
    from rattler import Subdir

    return str(Subdir.current())


def install(
    specs: Sequence[str],
    prefix: Path,
    *,
    for_lambda: bool = False,
    final_prefix: str | None = None,
    without: Sequence[str] = (),
) -> None:
    """For this machine, unless `for_lambda`. `final_prefix` is the path that files then name."""
    import rattler

    if for_lambda:
        systems = {"__glibc": "{}.{}".format(*LAMBDA_GLIBC), "__linux": "5.10", "__unix": "0"}
        virtual = [
            rattler.GenericVirtualPackage(
                rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
            )
            for name, version in systems.items()
        ]
    else:
        virtual = [package.into_generic() for package in rattler.VirtualPackage.detect()]
    platform = rattler.Subdir(LAMBDA_PLATFORM) if for_lambda else rattler.Subdir.current()

    async def solve_and_install() -> None:
        records = await rattler.solve(
            ["conda-forge"], specs, platforms=[platform, "noarch"], virtual_packages=virtual
        )
        await rattler.install(
            [record for record in records if record.name.normalized not in without],
            prefix,
            platform=platform,
            execute_link_scripts=False,
            show_progress=False,
            alternative_target_prefix=final_prefix,
        )

    try:
        asyncio.run(solve_and_install())
    except Exception as error:
        # rattler's errors share no base class.
        raise BuildError(
            f"conda-forge could not supply {specs[0]} for {platform}. Check the version, and that "
            f"this machine reaches conda-forge.\n{str(error).strip()}"
        ) from None
