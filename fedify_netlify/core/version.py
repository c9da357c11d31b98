"""This package's version. A function's pack has the package's code, but not its metadata."""

VERSION = "0.3.0"
