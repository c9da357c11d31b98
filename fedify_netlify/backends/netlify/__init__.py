"""Netlify Blobs and Async Workloads."""
