"""import-linter's contracts that find the back ends, so that a new one needs no entry.

Its own wildcards cannot tell their folders from the others.
"""

from pathlib import Path

from importlinter.contracts.layers import LayersContract
from importlinter.contracts.protected import ProtectedContract

# The folders with the two parts that no back end can do without.
BACK_ENDS = sorted(
    file.parent.name
    for file in Path("fedify_netlify").glob("*/backend.py")
    if file.with_name("rules.py").exists()
)


class Layers(LayersContract):
    """The layer BACK_ENDS stands for all of them, and none may import another."""

    def __init__(self, name, session_options, contract_options):
        rows = [
            row.replace("BACK_ENDS", " | ".join(BACK_ENDS)) for row in contract_options["layers"]
        ]
        super().__init__(name, session_options, {**contract_options, "layers": rows})


class ProtectedBackEnds(ProtectedContract):
    def __init__(self, name, session_options, contract_options):
        protected = {"protected_modules": [f"fedify_netlify.{folder}" for folder in BACK_ENDS]}
        super().__init__(name, session_options, {**contract_options, **protected})
