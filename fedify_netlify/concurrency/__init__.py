"""Event loops and threads: shared requests, and the blocking form of async code."""
