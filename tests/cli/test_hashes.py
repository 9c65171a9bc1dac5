"""Files are hashed only for the formats that show the hash."""

from hashlib import sha256

import pytest

import onnxdiff
from onnxdiff.reporter.formats import WITH_HASHES, Format
from onnxdiff.sources.file import ModelFile


@pytest.fixture
def models(fixtures):
    return fixtures / "base.onnx", fixtures / "quantized.onnx"


@pytest.mark.parametrize("kind", Format)
def test_only_the_listed_formats_depend_on_the_hashes(kind, models, monkeypatch):
    hashed = onnxdiff.compare(*models)
    monkeypatch.delattr(ModelFile, "_hash")
    plain = onnxdiff.compare(*models, hashes=False)
    first, second = (onnxdiff.render(report, kind, verbose=True) for report in (hashed, plain))
    assert (first != second) == (kind in WITH_HASHES)


def test_the_command_hashes_for_standard_output_and_for_a_file(cli, models, tmp_path):
    digest = sha256(models[1].read_bytes()).hexdigest()
    assert digest in cli(*models, "--format", "json").stdout
    cli(*models, "-o", "report.html")
    assert digest in (tmp_path / "report.html").read_text("utf-8")
