"""`onnxdiff schema`"""

from enum import StrEnum
from typing import Annotated

from typer import Argument

from onnxdiff.cli import output


class Stored(StrEnum):
    SNAPSHOT = "snapshot"
    REPORT = "report"
    DIRECTORY_REPORT = "directory-report"
    VARIANTS_REPORT = "variants-report"
    POLICY = "policy"


def schema(kind: Annotated[Stored, Argument()]) -> None:
    """Print the JSON Schema of a stored format."""
    output.write_stdout(schema_text(kind))


def schema_text(kind: Stored) -> str:
    import msgspec

    from onnxdiff.inspection.profile import Profile
    from onnxdiff.rules.policy import Settings
    from onnxdiff.rules.report import DirectoryReport, Report, VariantsReport

    records = {
        Stored.SNAPSHOT: Profile,
        Stored.REPORT: Report,
        Stored.DIRECTORY_REPORT: DirectoryReport,
        Stored.VARIANTS_REPORT: VariantsReport,
        Stored.POLICY: Settings,
    }
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    encoded = msgspec.json.encode(dialect | msgspec.json.schema(records[kind]))
    return msgspec.json.format(encoded, indent=2).decode() + "\n"
