"""What an actor keeps in its store, and whom its posts are for."""
