"""Looks into a Netlify queue, and mends it."""
