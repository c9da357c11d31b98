from tests.simulation.conftest import without_django

__all__ = ["without_django"]
