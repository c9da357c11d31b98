"""Holds tasks to their `rate` and `concurrency`, across all instances. See README.md."""
