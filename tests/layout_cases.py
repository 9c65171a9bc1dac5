"""One small model for each quantized layout, with a feed."""

import ml_dtypes
import numpy as np
from models import model, normal

MS = {"com.microsoft": 1}
F = np.float32


def codes(*shape, dtype=np.int8, low=-60, high=60):
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


def packed(*shape):
    return codes(*shape, dtype=np.uint8, low=0, high=256)


def scales(*shape):
    return np.asarray(np.abs(normal(*shape)) / 100 + 0.002, F)


def case(body, x=(5, 40), tolerance=1e-5, opset=21, **weights):
    feed = x if isinstance(x, np.ndarray) else normal(*x)
    port = f"{'float' if feed.dtype == F else 'int64'}{list(feed.shape)}"
    text = f"({port} x) => (float[] y) {{ {body} }}"
    return model(text, opset, 13, MS, **weights), feed, tolerance


def dequantize(attributes, q, s, z=None, opset=21):
    extra = {} if z is None else {"z": z}
    body = f"w = DequantizeLinear{attributes}(q, s{', z' * len(extra)}) y = MatMul(x, w)"
    return case(body, opset=opset, q=q, s=s, **extra)


def static(op, x=(5, 40), **weights):
    """`op` reads `a` and writes `b`. Both are rounded, so the results are only close."""
    body = f"a = QuantizeLinear(x, xs, xz) b = {op} y = DequantizeLinear(b, ys, yz)"
    zeros = {"xz": np.uint8(128), "yz": np.uint8(120)}
    return case(body, x, 0.06, **{"xs": F(0.03), "ys": F(0.08), **zeros, **weights})


def nbits(bits, zero=None, extra=""):
    weights = {"q": packed(6, 3, 2 * bits), "s": normal(6, 3), "b": normal(6)}
    weights |= {} if zero is None else {"z": zero}
    operands = f'x, q, s, {"z" if zero is not None else chr(34) * 2}, "", b'
    attributes = f"K=40, N=6, bits={bits}, block_size=16{extra}"
    return case(f"y = com.microsoft.MatMulNBits<{attributes}>({operands})", **weights)


def gathered(attributes, **weights):
    op = f"com.microsoft.GatherBlockQuantized<block_size=16{attributes}>"
    return case(f"y = {op}(q, x, s{', z' * ('z' in weights)})", np.array([3, 0, 4]), **weights)


DYNAMIC = "a, as, az = DynamicQuantizeLinear(x) m = Mul(as, s)"
W = {"q": codes(40, 6), "s": scales(6), "z": codes(6, low=-3, high=3)}
SYMMETRIC = W | {"z": np.zeros(6, np.int8)}
CONV = {"q": packed(4, 3, 3, 3) // 2, "s": F(0.004), "z": np.uint8(60)}
IMAGE = (1, 3, 6, 6)
INT4, UINT4 = ml_dtypes.int4, ml_dtypes.uint4

CASES = {
    "per tensor": dequantize("", packed(40, 6), F(0.1), np.uint8(100)),
    "default axis": dequantize("", codes(40, 6), scales(6), codes(6)),
    "first axis": dequantize("<axis=-2>", codes(40, 6), scales(40)),
    "int16": dequantize("", codes(40, 6, dtype=np.int16, high=9999), F(0.1)),
    "int4 blocks": dequantize(
        "<axis=0, block_size=16>",
        codes(40, 6, dtype=INT4, low=-8, high=8),
        scales(3, 6),
        codes(3, 6, dtype=INT4, low=-2, high=2),
    ),
    "int2": dequantize("", codes(40, 5, dtype=ml_dtypes.int2, low=-2, high=2), scales(5), opset=25),
    "float8": dequantize("", normal(40, 6).astype(ml_dtypes.float8_e4m3fn), F(0.5)),
    "quantized at load": case(
        "q = QuantizeLinear(v, s, z) w = DequantizeLinear(q, s, z) y = MatMul(x, w)",
        v=normal(40, 6),
        s=scales(6),
        z=codes(6),
    ),
    "Gather": case(
        "g = Gather(q, x) y = DequantizeLinear(g, s, z)",
        np.array([3, 0]),
        q=packed(5, 8),
        s=F(0.1),
        z=np.uint8(7),
    ),
    "MatMulInteger": case(
        f"{DYNAMIC} p = MatMulInteger(a, q, az, z) f = Cast<to=1>(p) y = Mul(f, m)",
        tolerance=0.02,
        **W,
    ),
    "ConvInteger": case(
        f"{DYNAMIC} p = ConvInteger(a, q, az, z) f = Cast<to=1>(p) y = Mul(f, m)",
        IMAGE,
        0.02,
        **CONV,
    ),
    "ConvInteger with int32 bias": case(
        f"{DYNAMIC} p = ConvInteger(a, q, az, z) d = Div(b, m) l = Floor(d) i = Cast<to=6>(l) "
        "r = Reshape(i, shape) t = Add(p, r) f = Cast<to=1>(t) y = Mul(f, m)",
        IMAGE,
        0.02,
        b=normal(4),
        shape=[1, -1, 1, 1],
        **CONV,
    ),
    "QLinearConv": static(
        "QLinearConv<pads=[1, 1, 1, 1]>(a, xs, xz, q, s, z, ys, yz, bias)",
        IMAGE,
        q=codes(4, 3, 3, 3),
        s=scales(4),
        z=np.zeros(4, np.int8),
        bias=codes(4, dtype=np.int32, high=5000),
    ),
    "QLinearMatMul": static("QLinearMatMul(a, xs, xz, q, s, z, ys, yz)", **W),
    "QGemm": static(
        "com.microsoft.QGemm<transB=1, alpha=0.5>(a, xs, xz, q, s, z, bias, ys, yz)",
        bias=codes(6, dtype=np.int32, high=5000),
        **SYMMETRIC | {"q": codes(6, 40)},
    ),
    **{
        f"QLinear{op}": static(
            f"com.microsoft.QLinear{op}(a, xs, xz, q, s, z, ys, yz)",
            q=packed(40),
            s=F(0.01),
            z=np.uint8(99),
        )
        for op in ("Add", "Mul")
    },
    "QLinearWhere": static(
        "com.microsoft.QLinearWhere(c, a, xs, xz, q, s, z, ys, yz)",
        c=normal(40) > 0,
        q=packed(40),
        s=F(0.01),
        z=np.uint8(99),
    ),
    **{
        f"QLinear{op.partition('<')[0]}": static(
            f"com.microsoft.QLinear{op}(a, xs, xz, ys, yz)",
            IMAGE,
            ys=F(scale),
            yz=np.uint8(0 if "Soft" in op else 120),
        )
        for op, scale in {
            "Sigmoid": 0.01,
            "Softmax<axis=2, opset=13>": 1 / 256,
            "LeakyRelu<alpha=0.2>": 0.03,
            "AveragePool<kernel_shape=[2, 2]>": 0.02,
            "GlobalAveragePool<channels_last=0>": 0.005,
        }.items()
    },
    "QLinearConcat": static("com.microsoft.QLinearConcat<axis=1>(ys, yz, a, xs, xz, a, xs, xz)"),
    "DynamicQuantizeMatMul": case(
        "y = com.microsoft.DynamicQuantizeMatMul(x, q, s, z, b)", tolerance=0.02, b=normal(6), **W
    ),
    "MatMulIntegerToFloat": case(
        "a, as, az = DynamicQuantizeLinear(x) "
        "y = com.microsoft.MatMulIntegerToFloat(a, q, as, s, az, z, b)",
        tolerance=0.02,
        b=normal(6),
        **W,
    ),
    **{
        f"DynamicQuantizeLSTM {name}": case(
            'y = com.microsoft.DynamicQuantizeLSTM<hidden_size=3, direction="bidirectional">'
            '(x, q, r, "", "", "", "", "", s, z, s, z)',
            (4, 2, 5),
            0.03,
            q=codes(2, 5, 12),
            r=codes(2, 3, 12),
            s=scales(*shape),
            z=np.zeros(shape, np.int8),
        )
        for name, shape in {"per direction": (2,), "per channel": (2, 12)}.items()
    },
    **{f"MatMulNBits {bits}": nbits(bits) for bits in (2, 4, 8)},
    **{f"MatMulNBits {b} zeros": nbits(b, packed(6 * -(-3 * b // 8))) for b in (2, 4, 8)},
    "MatMulNBits float zeros": nbits(4, normal(6, 3)),
    **{
        f"MatMulBnb4 {kind}": case(
            f"y = com.microsoft.MatMulBnb4<K=40, N=5, block_size=16, quant_type={kind}>(x, q, s)",
            q=packed(100),
            s=scales(13),
        )
        for kind in (0, 1)
    },
    "GatherBlockQuantized int4": gathered(
        "", q=codes(5, 40, dtype=INT4, low=-8, high=8), s=scales(5, 3)
    ),
    "GatherBlockQuantized uint4": gathered(
        "",
        q=codes(5, 40, dtype=UINT4, low=0, high=16),
        s=scales(5, 3),
        z=codes(5, 3, dtype=UINT4, low=0, high=16),
    ),
    "GatherBlockQuantized packed": gathered(", bits=4", q=packed(5, 24), s=scales(5, 3)),
    "GatherBlockQuantized packed zeros": gathered(
        ", bits=4", q=packed(5, 24), s=scales(5, 3), z=packed(5, 2)
    ),
}
