import os

import pytest
from models import finding, model, normal, saved
from rule_checks import assert_covers, fired, ids

import onnxdiff


def holding(**sizes):
    weights = {name: normal(size) for name, size in sizes.items()}
    return model("(float[n] x) => (float[n] y) { y = Add(x, w) }", **weights)


def external(folder, name):
    options = {"save_as_external_data": True, "location": f"{name}.bin"}
    return saved(holding(w=5000), folder / f"{name}.onnx", **options)


DATA_FILES = {
    "untouched": ("", lambda path: None),
    "deleted": ("data-missing", os.remove),
    "cut short": ("data-missing", lambda path: os.truncate(path, 19999)),
    "padded": ("", lambda path: os.truncate(path, 24000)),
    "doubled": ("data-unreferenced", lambda path: os.truncate(path, 40000)),
}
WEIGHTS = {
    "by a fifth": ("weights-grew", {"w": 5000}, {"w": 5000, "folded": 1000}),
    "by a twentieth": ("", {"w": 50000}, {"w": 50000, "folded": 2500}),
    "by a few bytes": ("", {"w": 4}, {"w": 4, "folded": 40}),
    "shrunk": ("", {"w": 5000, "unused": 5000}, {"w": 5000}),
}


@pytest.mark.parametrize("name", DATA_FILES)
def test_the_candidates_data_file(name, tmp_path):
    expected, damage = DATA_FILES[name]
    base, candidate = external(tmp_path, "base"), external(tmp_path, "candidate")
    damage(tmp_path / "candidate.bin")
    assert fired(base, candidate) == ids("storage", expected)
    assert fired(candidate, candidate) == ids("storage", expected) & {"storage.data-missing"}
    assert not fired(candidate, base)


@pytest.mark.parametrize("name", WEIGHTS)
def test_weights_that_change_size(name):
    expected, before, after = WEIGHTS[name]
    assert fired(holding(**before), holding(**after)) == ids("storage", expected)
    assert not fired(holding(**after), holding(**after))


def test_growth_is_blamed_on_the_new_tensor():
    report = onnxdiff.compare(holding(w=5000), holding(w=5000, folded=1000), quick=True)
    assert finding(report, "storage.weights-grew").subject == "folded"


def test_moving_weights_out_of_the_model_file_is_no_finding(tmp_path):
    assert not fired(holding(w=5000), external(tmp_path, "candidate"))


def test_a_hidden_data_file_is_not_read(tmp_path):
    assert fired(holding(w=5000), external(tmp_path, ".hidden")) == {"storage.data-refused"}


def test_every_rule_has_a_case():
    cases = [case[0] for case in [*DATA_FILES.values(), *WEIGHTS.values()]]
    assert_covers("storage", [*cases, "data-refused"])
