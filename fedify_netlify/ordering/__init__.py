"""Runs the messages of one key in order. docs/guides/ordering.md explains the protocol."""
