"""What a back end tells the rest of the package, and what it is given to do that."""
