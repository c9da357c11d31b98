"""Runs the messages of one key in order. README.md, in this folder, explains the protocol."""
