"""The output formats. The command line lists them without importing a renderer."""

from enum import StrEnum


class Format(StrEnum):
    TEXT = "text"
    MARKDOWN = "markdown"
    HTML = "html"
    JSON = "json"
    JUNIT = "junit"
    GITHUB = "github"  # annotations, which count only on a job's standard output


WITH_HASHES = {Format.HTML, Format.JSON}  # a comparison in another format need not wait for them

BY_EXTENSION = {
    ".txt": Format.TEXT,
    ".md": Format.MARKDOWN,
    ".html": Format.HTML,
    ".htm": Format.HTML,
    ".json": Format.JSON,
    ".xml": Format.JUNIT,
}
