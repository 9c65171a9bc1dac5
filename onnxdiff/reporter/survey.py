"""What `onnxdiff ops` writes: the table of models by operators."""

import csv
import io
import re
from collections.abc import Iterator

from onnxdiff.inspection.survey import Survey
from onnxdiff.reporter.document import Document, Grid, Heading
from onnxdiff.words import code, plural

# A leading apostrophe is doubled too, so that two names never become one.
_FORMULA_START = re.compile(r"^(?=[\s'=+@\uff1d\uff0b\uff0d\uff20-])")
_COLUMN_GAP = 2


def as_csv(survey: Survey) -> str:
    operators, text = survey.operators, io.StringIO()
    # Quoted, because some spreadsheets also start a new cell at a semicolon.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(["model", *map(_as_text, operators)])
    for name, counts in survey.counts.items():
        writer.writerow([_as_text(name), *(counts[op] for op in operators)])
    return text.getvalue()


def summary(survey: Survey) -> Document:
    models, operators = len(survey.counts), len(survey.operators)
    return [Heading(f"{plural(models, 'model')}, {plural(operators, 'operator')}")]


def outline(survey: Survey, width: int) -> Document:
    """The table, cut into bands that fit `width`. A band leaves out the models it has none for."""
    document = summary(survey)
    for index, band in enumerate(_bands(survey, width)):
        rows = [
            [code(name), *(f"{counts[op]:,}" if counts[op] else "." for op in band)]
            for name, counts in survey.counts.items()
            if index == 0 or any(counts[op] for op in band)
        ]
        document.append(Grid(["Model", *map(code, band)], rows, 1))
    return document


def _as_text(cell: str) -> str:
    return _FORMULA_START.sub("'", cell)


def _bands(survey: Survey, width: int) -> Iterator[list[str]]:
    room = width - min(max(map(len, ["Model", *survey.counts])), width // 2)
    band: list[str] = []
    used = 0
    for op in survey.operators:
        most = max(counts[op] for counts in survey.counts.values())
        needed = max(len(op), len(f"{most:,}")) + _COLUMN_GAP
        if band and used + needed > room:
            yield band
            band, used = [], 0
        band.append(op)
        used += needed
    yield band
