"""One folder for each back end. None imports another."""
