"""Runs the operation of a command, and reports what became of each item."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeVar

from fedify_netlify.cli.terminal import ProgressBar, note, print_report, say
from fedify_netlify.text.phrases import count, some

if TYPE_CHECKING:
    from fedify_netlify.config import Site
    from fedify_netlify.generated.base import Model
    from fedify_netlify.operations import BulkOutcome

T = TypeVar("T")
M = TypeVar("M", bound="Model")


def run_on(site: "Site", work: Callable[[ProgressBar], Awaitable[T]], unit: str = "items") -> T:
    import asyncio

    async def main() -> T:
        async with site:
            with ProgressBar(unit) as progress:
                return await work(progress)

    return asyncio.run(main())


def report_of(model: "type[M]", source: object) -> "M":
    """Takes from `source` the attributes that the schema names, and no others."""
    return model.model_validate(source, from_attributes=True)


def carry_out(
    site: "Site",
    work: "Callable[[BulkOutcome[T], ProgressBar], Awaitable[object]]",
    *,
    verb: str,
    noun: str,
    label: Callable[[T], str],
    as_json: "type[Model] | None",
) -> int:
    """Runs the work, and accounts for each item even after Ctrl-C. `as_json` reports one."""
    from fedify_netlify.generated.models.queue_reports import OutcomeReport
    from fedify_netlify.operations import BulkOutcome

    outcome: BulkOutcome[T] = BulkOutcome()
    interrupted = False
    try:
        run_on(site, lambda progress: work(outcome, progress))
    except KeyboardInterrupt:
        interrupted = True
    troubled = {"refused": outcome.refused, "unconfirmed": outcome.unconfirmed}
    if as_json:

        def item(source: T, **why: str) -> Any:
            return report_of(as_json, source).model_copy(update=why)

        report = OutcomeReport(
            done=[item(source) for source in outcome.done],
            refused=[item(source, why=why) for source, why in outcome.refused.items()],
            unconfirmed=[item(source, why=why) for source, why in outcome.unconfirmed.items()],
            untouched=[item(source) for source in outcome.untouched],
            error="interrupted" if interrupted else outcome.error,
        )
        print_report(report)
    else:
        others = {**troubled, "untouched": outcome.untouched}
        rest = [f"{len(items):,} {fate}" for fate, items in others.items() if items]
        say(", ".join([f"{verb} {count(len(outcome.done), noun)}", *rest]))
        for fate, items in troubled.items():
            for line in some([f"  {fate}: {label(item)}: {why}" for item, why in items.items()]):
                say(line)
    if interrupted or outcome.error:
        note("interrupted" if interrupted else f"error: {outcome.error}")
    return 130 if interrupted else int(not outcome.complete)
