"""What both the YAML's reader and the actors must know of a profile."""

ACTED_ON_AT_A_DEPLOY = frozenset({"feed", "blocked", "aliases", "pinned"})
"""If any actor has one of these, a task follows each deploy."""
