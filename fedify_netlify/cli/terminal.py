"""What a command prints, and its confirmation and progress."""

import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, Self

from fedify_netlify.cli.options import wrong_call
from fedify_netlify.text.printing import printable, printable_json

if TYPE_CHECKING:
    from tqdm import tqdm

    from fedify_netlify.generated.base import Model


def say(line: object = "") -> None:
    """Writes a line to stdout."""
    print(printable(line))


def print_report(
    report: "Model | Sequence[Model]",
    *,
    indent: int | None = None,
    time_format: Callable[[Any], object] | None = None,
) -> None:
    """What `--json` prints. Times are by default as JavaScript writes them."""
    from fedify_netlify.core.durations import instant_text

    wire = [item.to_wire() for item in report] if isinstance(report, Sequence) else report.to_wire()
    print(printable_json(wire, indent=indent, default=time_format or instant_text), flush=True)


def note(line: object) -> None:
    """Writes a line to stderr."""
    print(printable(line), file=sys.stderr, flush=True)


def confirm(plan: Iterable[str], *, yes: bool) -> bool:
    """Prints the plan's lines to stderr, and tells whether to go ahead.

    With neither `--yes` nor a terminal to ask at, the call is wrong and the process exits with 2.
    """
    for line in plan:
        note(line)
    if yes:
        return True
    if not (sys.stdin and sys.stdin.isatty()):
        wrong_call("nothing was changed. There is no terminal to confirm at, so pass --yes.")
    if _ask("Go ahead? [y/N] ").strip().lower() in ("y", "yes"):
        return True
    note("Nothing was changed.")
    return False


@contextmanager
def on_signal(number: int, handler: Callable[..., object] | int) -> Iterator[None]:
    """Does nothing off the main thread, which alone gets signals."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, number, signal.signal(number, handler))
        yield


@contextmanager
def stoppable() -> Iterator[None]:
    """Ctrl-C and SIGTERM act at once: a read that blocks the loop would not see a cancellation."""
    with (
        on_signal(signal.SIGINT, signal.default_int_handler),
        on_signal(signal.SIGTERM, signal.SIG_DFL),
    ):
        yield


class ProgressBar:
    """A context manager: a bar on stderr for each stage in turn, if that is a terminal.

    Operations take it as their `OnProgress`.
    """

    def __init__(self, unit: str) -> None:
        self._unit = unit
        self._stage: str | None = None
        self._bar: tqdm[Any] | None = None

    def __call__(self, stage: str, done: int, total: int | None = None) -> None:
        if self._bar is None or stage != self._stage:
            from tqdm import tqdm

            self.close()
            self._stage = stage
            self._bar = tqdm(
                desc=printable(stage),
                total=total,
                unit=f" {self._unit}",
                file=sys.stderr,
                disable=None,
                leave=False,
            )
        self._bar.update(done - self._bar.n)

    def close(self) -> None:
        """Clears the bar, so that a prompt or a report can follow."""
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _ask(question: str) -> str:
    with stoppable():
        print(question, end="", file=sys.stderr, flush=True)
        return sys.stdin.readline()
