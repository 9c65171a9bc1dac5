"""The output formats. The command line lists them without importing a renderer."""

from enum import StrEnum


class Format(StrEnum):
    TEXT = "text"
    MARKDOWN = "markdown"
    JSON = "json"


BY_EXTENSION = {".txt": Format.TEXT, ".md": Format.MARKDOWN, ".json": Format.JSON}
