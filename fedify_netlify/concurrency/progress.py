"""How a long operation tells its caller how far it is."""

from collections.abc import Callable

OnProgress = Callable[[str, int, int | None], None]
"""Called with a stage's name, how many items it has done, and their total if that is known."""
