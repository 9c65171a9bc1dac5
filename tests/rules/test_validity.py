import pytest
from flaws import FLAWED, HALF, sound
from models import finding
from rule_checks import assert_covers, fired, ids

import onnxdiff

# A flaw, the rule and verdict when it is new, and the rule when the base has it too.
CASES = [
    ("undefined operand", "undefined-tensor", "fail", "undefined-tensor"),
    ("undefined in a branch", "undefined-tensor", "fail", "undefined-tensor"),
    ("data too short", "bad-data", "fail", "bad-data"),
    ("float and float16", "type-conflict", "fail", "inherited"),
    ("cycle", "unloadable", "fail", "inherited"),
    ("node name twice", "unloadable", "fail", "inherited"),
    ("stale shape", "shape-conflict", "warn", "inherited"),
    ("unsorted", "off-spec", "warn", "inherited"),
    ("unsorted, then types", "off-spec type-conflict", "fail", "inherited"),
]


@pytest.mark.parametrize(("name", "new", "verdict", "old"), CASES)
def test_a_flaw_counts_unless_the_base_excuses_it(name, new, verdict, old):
    flawed = FLAWED[name][0]
    assert fired(sound(), flawed) == ids("validity", new)
    assert onnxdiff.compare(sound(), flawed, quick=True).verdict == verdict
    assert fired(flawed, flawed) == ids("validity", old)
    assert not fired(flawed, sound())


def test_every_rule_has_a_case():
    assert_covers("validity", [f"{new} {old}" for _, new, _, old in CASES])


def test_a_flaw_is_inherited_under_a_new_name():
    base, candidate = (sound(f"{name} = Add(x, v) y = Relu(h)", v=HALF) for name in "ab")
    assert fired(base, candidate) == {"validity.inherited"}


def test_one_flaw_in_the_base_does_not_excuse_two():
    base = sound("b = Add(x, v) y = Relu(h)", v=HALF)
    candidate = sound("a = Add(h, v) b = Add(x, v) y = Relu(h)", v=HALF)
    report = onnxdiff.compare(base, candidate, quick=True)
    assert finding(report, "validity.type-conflict").subject == "a"
    assert finding(report, "validity.inherited").subject == "b"


def test_only_a_name_is_quoted():
    candidate = sound()
    candidate.graph.name = ""
    report = onnxdiff.compare(sound(), candidate, quick=True)
    assert finding(report, "validity.off-spec").message.endswith(": the graph has no name.")
