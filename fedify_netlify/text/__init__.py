"""Text for people: worded well, with no secret and no control character in it."""
