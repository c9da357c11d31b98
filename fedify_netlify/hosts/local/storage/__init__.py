"""Plays Netlify Blobs, with the stores in which Async Workloads keeps its events."""
