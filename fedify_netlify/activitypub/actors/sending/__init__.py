"""What an actor does: its posts, answers, follows, profile and blocks."""
