"""The processes that run handlers: a function, a worker and the local platform."""
