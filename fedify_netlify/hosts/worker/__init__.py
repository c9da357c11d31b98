"""The host of `remote` consumers."""
