from itertools import count, islice

import numpy as np
import pytest

from onnxdiff.errors import OnnxdiffError
from onnxdiff.runtime.data import reading
from onnxdiff.runtime.data.metric import Metric

CODE = """import numpy as np
from feeds_helper import WIDTH

def rows():
    print("loading")
    buffer = np.zeros((1, WIDTH), np.float32)
    yield {"x": buffer}
    buffer += 1
    yield "ones", buffer

def breaks():
    yield {"x": np.zeros((1, 2))}
    raise KeyError("label")

def nothing():
    pass

def wide():
    return [{"x": [[1, 2, 3]]}]
"""


@pytest.fixture
def address(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path / "onnx")  # so that sys.path is restored
    (tmp_path / "feeds.py").write_text(CODE)
    (tmp_path / "feeds_helper.py").write_text("WIDTH = 2")
    return lambda function: tmp_path / f"feeds.py{function}"


def test_a_function_yields_named_feeds_and_prints_beside_the_report(base, address, capsys):
    samples = list(reading.samples(address(":rows"), base("float[n, 2] x")))
    found = {sample.name: sample.make()["x"].tolist() for sample in samples}
    assert found == {"sample 1": [[0, 0]], "ones": [[1, 1]]}
    assert capsys.readouterr() == ("", "loading\n")


def test_a_callable_is_read_only_as_far_as_needed(base):
    def endless():
        return ({"x": [np.ones(1), np.ones(length)]} for length in count(2))

    _, second = islice(reading.samples(endless, base("seq(float[n]) x")), 2)
    assert [element.shape for element in second.make()["x"]] == [(1,), (3,)]


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        ("", "as FILE.py:FUNCTION"),
        (":row", "has no function `row`. Did you mean `rows`"),
        (":breaks", "on sample 2: KeyError in line 13: 'label'"),
        (":nothing", "yields no feed"),
        (":wide", r"sample 1: `x` is int64 \[1, 3\], but the base takes FLOAT \[n, 2\]"),
    ],
)
def test_a_faulty_function_is_named_with_the_cause(base, feeds, address, function, cause):
    with pytest.raises(OnnxdiffError, match=f"feeds.py.*{cause}"):
        feeds(address(function), base("float[n, 2] x"))


def test_a_metric_gets_what_it_asks_for_and_cannot_spoil_the_outputs():
    def distance(base, candidate, name):
        candidate["y"] -= base["y"]
        return candidate["y"] * len(name)

    outputs = {"y": np.array([3.0])}
    assert Metric(distance).score({"y": np.array([1.0])}, outputs, "abc", {}) == 6
    assert outputs["y"] == 3
    assert Metric(lambda a, b, inputs: inputs["x"] > 0).score({}, {}, "", {"x": 1}) == 1


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda outputs: 1, "takes the outputs of both models"),
        (lambda a, b: None, "on cat.jpg: returns None"),
        (lambda a, b: float("nan"), "returns nan"),
        (lambda a, b: np.ones(2), "one finite number"),
        (lambda a, b: a["logits"], "on cat.jpg: KeyError in line"),
    ],
)
def test_a_faulty_metric_is_refused_with_the_cause(function, cause):
    with pytest.raises(OnnxdiffError, match=cause):
        Metric(function).score({}, {}, "cat.jpg", {})
