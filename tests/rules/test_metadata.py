import pytest
from models import finding, model
from onnx import helper
from rule_checks import assert_covers, fired, ids

import onnxdiff


def described(entries, **fields):
    proto = model("(float[4] x) => (float[4] y) { y = Relu(x) }")
    helper.set_model_props(proto, entries)
    for name, value in fields.items():
        setattr(proto, name, value)
    return proto


ENTRIES = {"names": "cat, dog", "__stride": "32"}
CASES = {
    "lost": ("lost", described({"names": "cat, dog"})),
    "all lost": ("lost", described({})),
    "changed": ("changed", described({**ENTRIES, "names": "dog, cat"})),
    "emptied": ("changed", described({**ENTRIES, "names": ""})),
    "added": ("added", described({**ENTRIES, "a.b['c\"]": ""})),
    "replaced": ("lost added", described({"labels": "cat, dog", "__stride": "32"})),
    "reordered": ("", described(dict(reversed(ENTRIES.items())))),
    "producer": ("", described(ENTRIES, producer_name="onnx.quantize")),
    "doc string": ("provenance", described(ENTRIES, doc_string="Quantized")),
}


@pytest.mark.parametrize("name", CASES)
def test_a_change_fires_its_rule_and_no_other(name):
    expected, candidate = CASES[name]
    assert fired(described(ENTRIES), candidate) == ids("metadata", expected)
    assert not fired(candidate, candidate)


def test_every_rule_has_a_case():
    assert_covers("metadata", [expected for expected, _ in CASES.values()])


@pytest.mark.parametrize(
    ("name", "verdict"),
    [("lost", "warn"), ("changed", "warn"), ("added", "pass"), ("producer", "pass")],
)
def test_only_what_an_application_may_miss_needs_a_reviewer(name, verdict):
    assert onnxdiff.compare(described(ENTRIES), CASES[name][1], quick=True).verdict == verdict


def test_the_producer_is_a_finding_only_on_request():
    pair = described(ENTRIES), CASES["producer"][1]
    assert "onnx.quantize" in onnxdiff.render(onnxdiff.compare(*pair), verbose=True)
    report = onnxdiff.compare(*pair, select=["metadata.provenance"])
    assert "onnx.quantize" in finding(report, "metadata.provenance").message


def test_a_changed_value_is_shown_before_and_after():
    report = onnxdiff.compare(described(ENTRIES), CASES["changed"][1], quick=True)
    assert finding(report, "metadata.changed").table.rows == [
        ["`names`", "`cat, dog`", "`dog, cat`"]
    ]
