"""The release, in a module that any layer can import."""

VERSION = "0.1.0"
