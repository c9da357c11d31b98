"""Tasks: the user's functions, and enqueueing them. It knows nothing of ActivityPub."""
