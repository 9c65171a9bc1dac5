import numpy as np
from models import model, normal, saved

from onnxdiff.inspection.model import Model
from onnxdiff.runtime import slowness
from onnxdiff.runtime.options import RunOptions
from onnxdiff.runtime.process.child import Child
from onnxdiff.runtime.process.session import Session
from onnxdiff.sources.file import ModelFile


def profile(*runs):
    """Each run is a list of nodes: an operator, a name and milliseconds."""
    events = [{"cat": "Session", "name": "model_run", "dur": 0}] * len(runs)
    events += [
        {"cat": "Node", "name": f"{name}_kernel_time", "dur": ms * 1000, "args": {"op_name": op}}
        for nodes in runs
        for op, name, ms in nodes
    ]
    return slowness.milliseconds(events)


def test_the_operators_that_lose_time_are_named_whatever_the_cold_run_took():
    def run(cold):
        convolutions = [("ConvInteger", "a", 5), ("ConvInteger", "b", 4)]
        return [("If", "if", 30), *convolutions, ("Relu", "r", 1 + cold), *[("Mul", "m", 1)] * 3]

    base = profile([("Conv", "a", 2), ("Relu", "r", 1), ("Mul", "m", 1)])
    found = slowness.slow_operators(base, profile(run(50), run(0), run(0)))
    assert [(time.op, time.count, time.base_ms, time.candidate_ms) for time in found] == [
        ("ConvInteger", 2, 0, 9),
        ("Mul", 1, 1, 3),
    ]


def test_quantize_pairs_count_only_where_onnxruntime_cannot_fuse_them(tmp_path):
    def pairs(op):
        text = f"""(float[2, 4] x) => (float[2, 4] y) {{
            a = QuantizeLinear(x, s, z) b = DequantizeLinear(a, s, z) c = {op}(b)
            d = QuantizeLinear(c, s, z) e = DequantizeLinear(d, s, z) f = {op}(e)
            g = QuantizeLinear(f, s, z) y = DequantizeLinear(g, s, z) }}"""
        path = saved(model(text, s=np.float32(0.1), z=np.uint8(128)), tmp_path / f"{op}.onnx")
        session = Session(child, Model(ModelFile(path)), RunOptions())
        events = session.profile({"x": normal(2, 4)}, ["y"], 2)
        return slowness.unfused_pairs(slowness.milliseconds(events))

    with Child() as child:
        assert (pairs("Sigmoid"), pairs("Erf")) == (0, 2)
