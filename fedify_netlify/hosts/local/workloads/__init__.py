"""Plays Async Workloads and scheduled functions: it takes events, and starts them when due."""
