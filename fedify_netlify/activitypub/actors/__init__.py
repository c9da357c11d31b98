"""Fediverse accounts: their keys, followers, posts and routes."""
