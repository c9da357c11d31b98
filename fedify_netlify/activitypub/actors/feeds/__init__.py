"""Makes an actor's posts from an Atom, RSS or JSON feed."""
