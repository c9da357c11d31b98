"""Receives activities: it finds out who sent each, and hands it to its listener."""
