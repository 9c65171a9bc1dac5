import numpy as np
from models import model

import onnxdiff
from onnxdiff.differ.tiles import Tile


def layout_of(proto):
    report = onnxdiff.compare(proto, proto, quick=True)
    assert sum(tile.size_bytes for tile in report.layout) == report.candidate.weight_bytes
    return report.layout


def chain(layers):
    """One Add for each node name, weight name and size."""
    lines = [
        f'["{node}"] t{i + 1} = Add(t{i}, "{name}")' for i, (node, name, _) in enumerate(layers)
    ]
    weights = {name: np.ones(size, np.float32) for _, name, size in layers}
    return model(f"(float[n] t0) => (float[n] t{len(layers)}) {{ {' '.join(lines)} }}", **weights)


def test_modules_come_from_node_names_or_else_tensor_names():
    layers = [(f"/encoder/layer.{i}/dense/Add", f"onnx::Add_{i}", 100 - i) for i in range(6)]
    layout = layout_of(chain([*layers, ("fused", "encoder.layer.0.norm.bias", 9), ("n", "w", 2)]))
    assert layout[0] == Tile("encoder.layer.0", "dense", "onnx::Add_0", "FLOAT", 400)
    assert layout[-2] == Tile("encoder.layer.0", "norm", "encoder.layer.0.norm.bias", "FLOAT", 36)
    assert layout[-1] == Tile(None, "", "w", "FLOAT", 8)


def test_a_quantized_weight_belongs_to_the_layer_behind_its_dequantizer():
    text = """(float[4] x) => (float[4] y) {
        ["q_DequantizeLinear"] w = DequantizeLinear(q, s) ["/head/Mul"] y = Mul(x, w) }"""
    layout = layout_of(model(text, q=np.ones(4, np.int8), s=np.float32(1)))
    assert {(tile.module, tile.dtype) for tile in layout} == {("head", "INT8"), ("head", "FLOAT")}


def test_it_is_bounded():
    layout = layout_of(chain([(f"/m{i}/Add", f"w{i}", 1) for i in range(3000)]))
    assert len(layout) < 250
    assert sum(tile.count for tile in layout) == 3000


def test_a_model_without_weights_has_none():
    assert layout_of(model("(float[1] x) => (float[1] y) { y = Relu(x) }")) == []
