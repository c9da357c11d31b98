"""Plays Netlify's edge, for apps and static files."""
