import json

import pytest
from models import model, saved

from onnxdiff.inspection.model import Model
from onnxdiff.runtime.data import reading
from onnxdiff.sources.file import ModelFile


@pytest.fixture
def base(tmp_path):
    """Saves a model with these inputs in `onnx/`, and these JSON files one folder up."""

    def build(inputs, body="", files=None, **weights):
        (tmp_path / "onnx").mkdir(exist_ok=True)
        for name, content in (files or {}).items():
            (tmp_path / name).write_text(json.dumps(content))
        proto = model(f"({inputs}) => (float y) {{ {body} y = Identity(one) }}", one=1.0, **weights)
        return Model(ModelFile(saved(proto, tmp_path / "onnx/model.onnx")))

    return build


@pytest.fixture
def feeds():
    return lambda *args, **options: {s.name: s.make() for s in reading.samples(*args, **options)}
