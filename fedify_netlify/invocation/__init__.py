"""From an event to its outcome. Every host and back end goes through `pipeline`."""
