from tests.projects.hosts import host

__all__ = ["host"]
