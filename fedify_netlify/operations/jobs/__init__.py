"""Finds, shows, cancels, sends to and enqueues jobs."""
