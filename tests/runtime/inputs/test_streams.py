import numpy as np
import pytest
from models import model, normal
from runs import run, run_rules

from onnxdiff.evaluate.feeds import sizes, state
from onnxdiff.inspection.ports import Port


def detector(decay):
    ports = "(float[n, 8] x, float[n, 8] state) => (float[n, 8] y, float[n, 8] stateN)"
    body = "y = Add(x, state)  stateN = Mul(y, decay)"
    return model(f"{ports} {{ {body} }}", decay=np.float32(decay))


def test_a_state_is_judged_by_its_effect():
    report = run(detector(0.5), detector(0.9))
    y, kept = report.run.outputs
    assert (y.outcome, kept.outcome, kept.members) == ("broken", "within tolerance", ["stateN"])
    assert report.evidence.outputs == "checked"


@pytest.mark.parametrize("arrays", [{}, {"state": normal(1, 8)}])
def test_data_may_hold_the_state_or_leave_it_out(tmp_path, arrays):
    for number in range(3):
        np.savez(tmp_path / f"{number}.npz", x=normal(1, 8, seed=number), **arrays)
    report = run(detector(0.5), detector(0.9), inputs=tmp_path, save_inputs=tmp_path / ".w.npz")
    assert (run_rules(report), report.run.feeds) == ({"outputs.broken"}, 3 if arrays else 1)
    assert np.load(tmp_path / ".w.npz")["state"].any()


@pytest.mark.parametrize(
    ("fed", "given", "is_paired"),
    [
        ("past_key_values.0.decoder.key", "present.0.decoder.key", True),
        ("past_key_values.0.key", "present.0.value", False),
        ("past_3", "present_3", True),
        ("h", "hn", True),
        ("state_in", "state_out", True),
        ("input", "output", False),
    ],
)
def test_state_is_paired_by_name(fed, given, is_paired):
    ports = ([Port(name, "FLOAT", (2, "n", 4))] for name in (fed, given))
    assert state.fed_back(*ports) == ({fed: given} if is_paired else {})


def test_sizes_for_a_run_are_realistic():
    def first(**shapes):
        ports = [Port(name, "FLOAT", shape) for name, shape in shapes.items()]
        return next(sizes.plans(ports, 0, realistic=True))

    assert min(first(x=(None, 3, None, None))["x"][2:]) >= 128
    assert first(audio=(None, None))["audio"] == (2, 16000)
    assert first(audio=(None, None), state=(2, None, 8)) == {"audio": (2, 576), "state": (2, 2, 8)}
