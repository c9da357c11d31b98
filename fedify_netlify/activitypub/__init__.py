"""ActivityPub: signatures, delivery and received activities. It knows nothing of tasks."""
