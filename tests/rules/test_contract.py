import onnx
import pytest
from models import finding, model, normal
from rule_checks import assert_covers, fired, ids

import onnxdiff

A, B, Y, Z = "float[n, 4] a", "float[n, 4] b", "float[n, 4] y", "float[n, 4] z"


def declaring(inputs, outputs=Y):
    """A model with these ports, whose one node infers nothing. An input `w` has a default."""
    proto = model(f"({inputs}) => ({outputs}) {{}}", imports={"custom": 1})
    names = dict.fromkeys(port.name for port in proto.graph.output)
    proto.graph.node.append(onnx.helper.make_node("Op", [], names, domain="custom"))
    if any(port.name == "w" for port in proto.graph.input):
        proto.graph.initializer.append(onnx.numpy_helper.from_array(normal(4), "w"))
    return proto


def without_default(proto):
    del proto.graph.initializer[:]
    return proto


def inputs(before, after):
    return declaring(before), declaring(after)


def outputs(before, after, given=A):
    return declaring(given, before), declaring(given, after)


DEFAULTED = f"{A}, float[4] w"
CASES = {
    "input removed": ("input-removed", *inputs(f"{A}, {B}", A)),
    "first input removed": ("input-removed", *inputs(f"{A}, {B}", B)),
    "input renamed": ("renamed", *inputs(A, B)),
    "inputs swapped": ("reordered", *inputs(f"{A}, {B}", f"{B}, {A}")),
    "input added": ("input-required", *inputs(A, f"{A}, {B}")),
    "input added first": ("input-required", *inputs(A, f"{B}, {A}")),
    "optional input added": ("", *inputs(A, f"{A}, optional(float[4]) b")),
    "optional input added first": ("reordered", *inputs(A, f"optional(float[4]) b, {A}")),
    "input made optional": ("widened", *inputs(A, "optional(float[n, 4]) a")),
    "input no longer optional": ("input-required", *inputs("optional(float[n, 4]) a", A)),
    "default added": ("", *inputs(A, DEFAULTED)),
    "default folded": ("override-lost", *inputs(DEFAULTED, A)),
    "default lost": ("input-required", declaring(DEFAULTED), without_default(declaring(DEFAULTED))),
    "default gained": ("widened", without_default(declaring(DEFAULTED)), declaring(DEFAULTED)),
    "input type": ("dtype-changed", *inputs(A, "float16[n, 4] a")),
    "tensor to sequence": ("dtype-changed", *inputs(A, "seq(float[n, 4]) a")),
    "input rank": ("rank-changed", *inputs(A, "float[n, 4, 1] a")),
    "scalar to vector": ("rank-changed", *inputs(f"{A}, float b", f"{A}, float[1] b")),
    "input frozen": ("input-narrowed", declaring(A), declaring("float[1, 4] a", "float[1, 4] y")),
    "unnamed axis frozen": ("input-narrowed", *inputs("float[?, 4] a", "float[1, 4] a")),
    "input resized": ("input-narrowed", *inputs(A, "float[n, 5] a")),
    "input widened": ("widened", *inputs(A, "float[n, m] a")),
    "input rank stated": ("shape-constrained", *inputs(f"{A}, float[] b", f"{A}, {B}")),
    "input axes tied": ("shape-constrained", *inputs(f"{A}, float[m, 4] b", f"{A}, {B}")),
    "input axes untied": ("", *inputs(f"{A}, {B}", f"{A}, float[m, 4] b")),
    "symbol renamed": ("", declaring(A), declaring("float[m, 4] a", "float[m, 4] y")),
    "symbols exchanged": (
        "",
        declaring("float[n, m] a", "float[n] y"),
        declaring("float[m, n] a", "float[m] y"),
    ),
    "output removed": ("output-removed", *outputs(f"{Y}, {Z}", Z)),
    "repeated output removed": ("output-removed", *outputs(f"{Y}, {Y}", Y)),
    "output renamed": ("renamed", *outputs(Y, Z)),
    "outputs swapped": ("reordered", *outputs(f"{Y}, {Z}", f"{Z}, {Y}")),
    "output added": ("output-added", *outputs(Y, f"{Y}, {Z}")),
    "output repeated": ("output-added", *outputs(Y, f"{Y}, {Y}")),
    "output added first": ("output-added reordered", *outputs(Y, f"{Z}, {Y}")),
    "output type": ("dtype-changed", *outputs(Y, "double[n, 4] y")),
    "output rank": ("rank-changed", *outputs(Y, "float[n] y")),
    "output resized": ("output-resized", *outputs(Y, "float[n, 5] y")),
    "output frozen": ("shape-constrained", *outputs(Y, "float[1, 4] y")),
    "output follows another axis": (
        "shape-constrained",
        *outputs("float[n, m] y", "float[m, n] y", "float[n, m] a"),
    ),
    "output size stated": ("", *outputs("float[k, ?] y", Y.replace("n,", "3,"))),
    "output symbol inferred": ("", *outputs("float[k, 4] y", Y)),
    "output rank stated": ("", *outputs("float[] y", Y)),
    "output size no longer stated": ("", *outputs(Y, "float[?, ?] y")),
}


@pytest.mark.parametrize("name", CASES)
def test_a_change_fires_its_rule_and_no_other(name):
    expected, base, candidate = CASES[name]
    assert fired(base, candidate) == ids("contract", expected)
    assert not fired(candidate, candidate)


def test_every_rule_has_a_case():
    needs_the_graph = "axis-frozen output-redeclared"  # tested with the differ's rewrites
    assert_covers("contract", [needs_the_graph, *(expected for expected, *_ in CASES.values())])


def test_a_finding_names_the_ports_with_both_shapes():
    base, candidate = inputs(f"{A}, {B}", "float[1, 4] a, float[1, 4] b")
    report = onnxdiff.compare(base, candidate, quick=True)
    found = finding(report, "contract.input-narrowed")
    assert (report.verdict, found.severity) == ("fail", "error")
    assert all(part in found.message for part in ("`a`", "`b`", "`[n, 4]` -> `[1, 4]`"))
