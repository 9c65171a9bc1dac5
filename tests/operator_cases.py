"""One-node cases, written as at the newest opset, on which kernels must match onnxruntime."""

from itertools import product
from typing import NamedTuple

import numpy as np
from models import normal as r


class Case(NamedTuple):
    op: str
    operands: tuple
    attributes: dict
    outputs: int
    opsets: range


CASES, REJECTED = [], []


def case(ops, *operands, outputs=1, since=7, until=99, into=CASES, **attributes):
    """Lists are int64 tensors, and floats are float32 scalars."""
    arrays = [np.float32(x) if type(x) is float else x for x in operands]
    arrays = [np.zeros(0, np.int64) if type(x) is list and not x else x for x in arrays]
    arrays = tuple(None if x is None else np.asarray(x) for x in arrays)
    for op in ops.replace("ms::", "com.microsoft::").replace("ml::", "ai.onnx.ml::").split():
        into.append(Case(op, arrays, attributes, outputs, range(since, until + 1)))


def rejected(*arguments, **options):
    case(*arguments, **options, into=REJECTED)


def f(*values):
    return np.array(values, np.float32)


def n(*shape, low=-9, high=10, kind=np.int64, seed=0):
    return np.random.default_rng([seed, *shape]).integers(low, high, shape).astype(kind)


def u8(*shape):
    return n(*shape, low=0, high=256, kind=np.uint8)


x, image, empty = r(2, 3, 4), r(2, 4, 7, 6), f()
wide = f(0, 0.5, 1.5, 2.5, 1e-6, 1e-3, 3, 20, 80) * f(1, -1)[:, None]
unit, flags, signed = np.tanh(x), x > 0, np.array([-7, 7, -7, 7, 6, 0])

# Elementwise
ACTIVATIONS = "Celu Elu Gelu HardSigmoid HardSwish LeakyRelu Mish Relu Selu Sigmoid Softplus"
for value in x, wide, 0.3, empty:
    case(f"{ACTIVATIONS} Softsign Swish ThresholdedRelu Tanh Erf Exp Sin Cos Sinh Cosh", value)
    case("Abs Asinh Atan Ceil Floor Neg Round Sign Tan Reciprocal Sqrt Log IsNaN", value)
case("ms::Gelu ms::FastGelu ms::QuickGelu", wide)
case("Erf Sigmoid Tanh Abs IsNaN IsInf", f(np.inf, -np.inf, np.nan, 1e30))
case("Acos Asin Atanh", unit)
case("Acosh", 1 + abs(x))
case("Abs Neg Sign BitwiseNot", signed)
case("Relu", signed.astype(np.int32))
case("Celu Elu HardSigmoid LeakyRelu Selu Swish ThresholdedRelu ms::QuickGelu", wide, alpha=0.7)
case("HardSigmoid", wide, beta=0.1)
case("Selu", wide, gamma=2.0)
case("Gelu", wide, approximate="tanh")
case("IsInf", f(np.inf, -np.inf, 0), detect_negative=0)
case("IsInf", f(np.inf, -np.inf, 0), detect_positive=0)
COMPARISONS = "Equal Greater Less GreaterOrEqual LessOrEqual"
for a, b in (x, r(3, 1)), (x, 2.0), (x.astype(float), r(4).astype(float)), (1.0, 0.0):
    case("Add Sub Mul Div", a, b)
for kind in np.int32, np.int64:
    divisors = np.array([2, 2, -2, -2, 3, 5], kind)
    case(f"Add Sub Mul Div Mod Max Min {COMPARISONS}", signed.astype(kind), divisors)
    case("BitwiseAnd BitwiseOr BitwiseXor", signed.astype(kind), divisors)
    case("Mod", signed.astype(kind), divisors, fmod=1)
    rejected("Div Mod", divisors, signed.astype(kind))
case(COMPARISONS, x.round(), r(4).round())
case("Mod", x * 5, r(4), fmod=1)
case("Mod", x * 5, r(4), since=28)
for exponent in 2.0, 3.0, 0.5, -1.0, f(2)[None, None, None], r(4), np.int64(3):
    case("Pow", x, exponent, since=12 if isinstance(exponent, np.int64) else 7)
case("Pow", signed, 2)
case("Pow", signed, 2.0)
case("And Or Xor Equal", flags, flags[0, ::-1])
case("Not", flags)
for direction in "LEFT", "RIGHT":
    case("BitShift", u8(5), np.uint8([0, 1, 2, 3, 7]), direction=direction)
case("Max Min Sum Mean", x)
case("Max Min Sum Mean", x, -x, x * x)
case("Max Min Sum Mean", x, r(3, 1), r(4), since=8)
case("PRelu", image, r(4, 1, 1))
case("Where", flags, x, 0.0)
case("Where", flags[0, 0], n(3, 1), 1)
for bounds in (), (-0.5,), (None, 0.5), (0.0, 6.0):
    case("Clip", f(-np.inf, np.inf, *wide.flat), *bounds)
case("Clip", x, 1.0, -1.0, since=11)
case("Clip", signed, -1, 6)
for to in 1, 2, 3, 4, 5, 6, 7, 9, 11, 12, 13:
    for source in abs(wide), flags, abs(signed):
        case("Cast", source, to=to)
case("Cast", wide, to=7)
case("Cast", signed * 100, to=2)
case("Dropout", x, outputs=2)
case("Dropout", x, ratio=0.3)
case("Dropout", x, 0.3, False, seed=1, since=12)
rejected("Add Mul Max", x, r(5))
rejected("Add", x, n(4))

case("Shrink", wide)
case("Shrink", wide, bias=0.3, lambd=1.5)
rejected("Dropout", x, 5.0, since=12)
rejected("Mod", signed, signed + 9, fmod=-1)
rejected("Clip", x, f(0, 1), since=11)

# Shapes
for shape in [4, 6], [0, -1], [-1], [0, 0, 2, 2]:
    case("Reshape", x, shape)
case("Reshape", r(0, 4), [-1, 2, 2])
rejected("Reshape", r(2, 3), [0, -1], allowzero=1, since=14)
rejected("Reshape", r(0, 4), [0, -1])
case("Reshape", f(1), [])
case("Reshape", r(0, 3), [3, 0], allowzero=1)
for shape in [5, 5], [-1, -1], [-2, 12], [2, 3, 4, 0], [-1, 5]:
    rejected("Reshape", x, shape)
for axis in 0, 1, 3:
    case("Flatten", x, axis=axis)
case("Flatten", x, axis=-1, since=11)
case("Shape Size Transpose Squeeze", r(2, 1, 3))
case("Shape Size", 1.0)
for start, end in (1, 9), (-2, -1), (-9, 0):
    case("Shape", x, start=start, end=end)
case("Transpose", x, perm=(1, 2, 0))
rejected("Transpose", x, perm=(1, 0))
case("Squeeze", r(1, 3, 1), [2])
case("Squeeze", r(1, 3, 1), [])
case("Squeeze", r(1, 3, 1), [-1, 0], since=11)
case("Squeeze", r(1, 3, 1), [0, -3], since=13)
rejected("Squeeze", x, [0])
rejected("Squeeze ReduceSum", r(1, 3), 0, since=13)
case("Unsqueeze", x, [3, 0])
case("Unsqueeze", 1, [-1, 0], since=11)
rejected("Unsqueeze", x, [5])
for shape in [2, 1, 4], [1], [3, 1], []:
    case("Expand", r(3, 1), shape)
rejected("Expand", x, [5, 3, 4])
case("Tile", x, [2, 1, 3])
rejected("Tile", x, [2])
case("Concat", x, r(2, 1, 4), r(2, 0, 4), axis=1)
case("Concat", [1], [2, 3], axis=-1, since=11)
rejected("Concat", x, r(3, 3, 4), axis=1)
case("Split", x, outputs=2, until=17)
case("Split", x, [1, 0, 3], axis=2, outputs=3)
case("Split", r(2, 7), axis=-1, num_outputs=3, outputs=3)
rejected("Split", x, axis=1, outputs=2, until=17)
rejected("Split", x, [1, 2], outputs=2)
rejected("Split", r(1), num_outputs=3, outputs=3)
case("Slice", x, [1, -2], [9, 2**63 - 1])
case("Slice", x, [-9], [-1], [2])
case("Slice", x, [2], [1], [1])
for start, end, step in (-1, -(2**63), -1), (9, 0, -2), (-9, -9, -1), (0, 4, 3):
    case("Slice", x, [start], [end], [-1], [step])
rejected("Slice", x, [0], [1], [3])
rejected("Slice", x, [0], [1], [0], [0])
for mode, pads in product(
    ["constant", "reflect", "edge"], [[0, 2, 1, 0, 1, 3], [0, -1, 2, 0, 1, -1]]
):
    case("Pad", x, pads, mode=mode)
case("Pad", x, [0, 2, 1, 0, 1, 3], mode="wrap", since=19)
case("Pad", x, [1, 0, 0, 0, 0, 1], 2.5)
case("Pad", n(2, 3), [1, 2], 7, [-1])
rejected("Pad", x, [1, 1])
rejected("Pad", x, [0, 3, 0, 0, 0, 0], mode="reflect")
for limits in (0, 5, 1), (9, -2, -3), (4, 1, 1), (0.5, 3.0, 0.25), (0.0, 1.0, 0.1):
    case("Range", *limits)
rejected("Range", 0, 5, 0)
for shape, fill in ([2, 3], f(1.5)), ([], [7]), ([0, 2], [True]):
    case("ConstantOfShape", shape, value=np.asarray(fill))
rejected("ConstantOfShape", [-1], value=f(0))
for options in {}, {"mode": "CRD"}:
    case("DepthToSpace", r(2, 8, 2, 3), blocksize=2, **options)
    case("SpaceToDepth", r(2, 3, 4, 6), blocksize=2, **options)
rejected("DepthToSpace SpaceToDepth", r(1, 3, 3, 3), blocksize=2)
for k, upper in product([(), (1,), (-1,)], [0, 1]):
    case("Trilu", x, *k, upper=upper)
case("EyeLike", r(3, 4))
for kind in 1, 6, 7:
    case("EyeLike", r(3, 4), k=1, dtype=kind)
case("ReverseSequence", x, [2, 1, 2])
case("ReverseSequence", x, [3, 2], batch_axis=0, time_axis=1)

# Indexing
case("Gather", x, [[1, 0], [-1, 1]])
case("Gather", x, np.int32(2), axis=-1)
case("Gather", [4, 5], 1)
rejected("Gather", x, [2])
rejected("Gather", x, [-3])
case("GatherElements", x, n(3, 2, 4, low=-2, high=2))
case("GatherElements", x, n(1, 2, 6, low=0, high=4), axis=-1)
rejected("GatherElements", x, n(2, 3, 4, low=2))
case("GatherND", x, [[1, -1], [0, 2]])
case("GatherND", x, [1, 2, 3])
case("GatherND", x, n(2, 5, 1, low=0, high=3), batch_dims=1)
rejected("GatherND", x, [[2]])
case("Scatter", r(3, 4), [[1, 3], [0, -2]], r(2, 2), axis=1, until=10)
case("ScatterElements", r(3, 4), [[1, 2], [0, -2]], r(2, 2))
case("ScatterND", x, [[1, -1], [0, 2]], r(2, 4))
for reduction, since in ("add", 16), ("mul", 16), ("max", 18), ("min", 18):
    options = {"reduction": reduction, "since": since}
    case("ScatterElements", r(3, 4), [[1, 1], [0, 3]], r(2, 2), axis=1, **options)
    case("ScatterND", x, [[1], [1], [0]], r(3, 3, 4), **options)
rejected("ScatterElements", r(3, 4), [[3]], r(1, 1))
rejected("ScatterND", x, [[1]], r(1, 4))
for values in x, x.round(), n(2, 3, 4):
    case("TopK", values, [2], outputs=2)
    case("TopK", values, [3], axis=1, largest=0, outputs=2)
rejected("TopK", x, [5], outputs=2)
case("TopK", x, [1], sorted=0, outputs=2)
case("TensorScatter", x, r(2, 2, 4))
case("TensorScatter", x, r(2, 3, 2), [3, 1], axis=2, mode="circular")
rejected("TensorScatter", x, r(2, 2, 4), [2, 0])
case("NonZero", flags)
case("NonZero", f(0, 0))
case("OneHot", [[0, 2], [-1, 7]], 3, f(0.5, 2))
case("OneHot", [[0, 2], [1, 1]], 4, [0, 1], axis=1)
case("Compress", x, [True, False, True], axis=1)
case("Compress", x, flags.ravel())
boxes, scores = abs(r(2, 30, 4)), r(2, 3, 30)
case("NonMaxSuppression", boxes, scores)
for center in 0, 1:
    case("NonMaxSuppression", boxes, scores, [4], f(0.1), center_point_box=center)
    case("NonMaxSuppression", boxes, scores, [2**63 - 1], f(0.3), f(0), center_point_box=center)

# Reductions and products
REDUCTIONS = "ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare"
for values, ops in (abs(x), f"{REDUCTIONS} ReduceLogSum ReduceLogSumExp"), (n(2, 3, 4), REDUCTIONS):
    case(ops, values)
    case(ops, values, [], keepdims=0)
    case(ops, values, [0, 2], keepdims=0)
    case(ops, values, [-1])
    case(ops, values, [], noop_with_empty_axes=1)
    rejected(ops, values, [3])
for values, axes in product([r(0, 3), n(0, 3)], [[0], [1], []]):
    case(REDUCTIONS, values, axes, since=13)
rejected("ArgMax", r(0, 3))
case("Einsum", r(2, 0), r(0, 3), equation="ij,jk->ik")
case("ReduceLogSumExp", wide * 10, [1], until=27)
case("ReduceSum", x, [0, -3], since=13)
case("ReduceMax ReduceMin", flags, [1])
case("ArgMax ArgMin", x.round())
case("ArgMax ArgMin", x.round(), axis=2, keepdims=0)
case("ArgMax ArgMin", x.round(), axis=-1, select_last_index=1)
for exclusive, reverse in product([0, 1], [0, 1]):
    case("CumSum CumProd", x, -1, exclusive=exclusive, reverse=reverse)
case("CumSum", n(3, 2, kind=np.int32), [0])
for a, b in (x, r(4, 5)), (x, r(3, 1, 4, 2)), (r(4), r(2, 4, 3)), (x, r(4)), (n(2, 3), n(3, 2)):
    case("MatMul", a, b)
rejected("MatMul", x, r(3, 4))
case("Gemm", r(2, 3), r(3, 4), r(4))
case("Gemm", r(2, 3), r(3, 4), since=11)
gemm = (r(3, 2), r(4, 3), r(2, 1)), {"transA": 1, "transB": 1, "alpha": 0.5, "beta": 2.0}
case("Gemm", *gemm[0], **gemm[1])
rejected("Gemm", x, r(4, 5), r(5))
rejected("Gemm", r(1, 3), r(3, 4), r(2, 4))
case("Einsum", x, r(2, 4, 5), equation="bij, bjk -> bik")
case("Einsum", x, r(4), r(3), equation="...ij,j,i->...")
case("Einsum", r(3, 3), equation="ii->i")
case("Einsum", x, r(4, 5), equation="kaj,jb")

# Normalization
for options in {}, {"axis": 0}, {"axis": 1}, {"axis": -1}:
    case("Softmax LogSoftmax Hardmax", x * 30, **options)
case("Softmax", f(0, -np.inf, 1)[None])
rejected("Softmax", x, axis=3)
vectors = r(4), r(4, seed=1), r(4, seed=2), abs(r(4, seed=3)) / 100
case("BatchNormalization", image, *vectors)
case("BatchNormalization", r(3, 4), *vectors, epsilon=0.1, momentum=0.5)
case("BatchNormalization", image, *vectors, training_mode=1, momentum=0.7, outputs=3, since=14)
rejected("BatchNormalization", x, *vectors)
for options in {}, {"epsilon": 0.1}:
    case("InstanceNormalization", image / 100, *vectors[:2], **options)
    case("GroupNormalization", image / 100, *vectors[:2], num_groups=2, since=21, **options)
    case("LayerNormalization", x / 100, *vectors[:2], outputs=3, **options)
    case("RMSNormalization SimplifiedLayerNormalization", x / 100, r(4), **options)
case("LayerNormalization RMSNormalization SimplifiedLayerNormalization", x, r(3, 4), axis=1)
case("SimplifiedLayerNormalization", x, r(4), stash_type=1, outputs=2)
rejected("LayerNormalization RMSNormalization", x, r(5))
case("LpNormalization", x * flags[:, :, :1])
case("LpNormalization", x, p=1, axis=1)
case("MeanVarianceNormalization", image)
case("MeanVarianceNormalization", x, axes=(1,), since=9)
case("LRN", image * 9, size=3)
case("LRN", image, size=5, alpha=0.1, beta=0.5, bias=2.0)

# Convolutions and pools
WINDOWS = [
    {},
    {"pads": (0, 0, 0, 0), "strides": (1, 1)},
    {"pads": (0, 0, 1, 1)},
    {"pads": (2, 0, 1, 1), "strides": (2, 3)},
    {"dilations": (2, 1), "pads": (1, 1, 1, 1)},
    {"auto_pad": "VALID", "strides": (2, 2)},
    {"auto_pad": "SAME_UPPER", "strides": (2, 1)},
    {"auto_pad": "SAME_LOWER", "strides": (2, 1)},
]
for window in WINDOWS:
    case("Conv ms::FusedConv", image, r(6, 4, 3, 2), r(6), kernel_shape=(3, 2), **window)
    case("Conv ms::FusedConv", image, r(6, 2, 3, 2), group=2, **window)
    case("ConvInteger", u8(2, 4, 7, 6), u8(6, 2, 3, 2), u8(), u8(1)[0], group=2, **window)
    case("ConvTranspose", image, r(4, 3, 3, 2), r(6), group=2, kernel_shape=(3, 2), **window)
    case("MaxPool AveragePool LpPool", image, kernel_shape=(3, 2), **window)
    case("MaxPool AveragePool LpPool", image, kernel_shape=(3, 2), ceil_mode=1, **window)
    case("AveragePool", image, kernel_shape=(3, 2), count_include_pad=1, **window)
    case("AveragePool", image, kernel_shape=(3, 2), count_include_pad=1, ceil_mode=1, **window)
case("Conv", x, r(3, 1, 2), group=3)
case("Conv", r(1, 2, 4, 4, 4), r(3, 2, 2, 3, 1), pads=(1, 0, 0, 0, 1, 0))
case("ConvInteger", u8(1, 2, 5), u8(3, 2, 2), kernel_shape=(2,))
case("ConvTranspose", x, r(3, 2, 4), strides=(3,), output_padding=(2,), pads=(1, 0))
case("MaxPool", u8(1, 2, 5, 5), kernel_shape=(2, 2), pads=(1, 1, 0, 0), storage_order=1)
case("MaxPool AveragePool", x, kernel_shape=(2,), strides=(2,))
for order in 0, 1:
    window = {"kernel_shape": (3, 2), "pads": (1, 1, 0, 0), "storage_order": order}
    case("MaxPool", image.round(), outputs=2, since=8, **window)
for p in 1, 2, 3:
    case("GlobalLpPool", image, p=p)
    case("LpPool", image, kernel_shape=(2, 2), p=p)
for values in x, image:
    case("GlobalAveragePool GlobalMaxPool", values)
rejected("Conv ConvTranspose", image, r(3, 3, 1, 1))
rejected("Conv", image, r(3, 4, 9, 9))
rejected("Conv", image, r(3, 4, 1, 1), r(4))

# Sampling
COORDINATES = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
for how, target in product(COORDINATES, [(f(1, 1, 2, 0.6),), (empty, [2, 4, 1, 10])]):
    options = {"coordinate_transformation_mode": how, "since": 11}
    for rounding in "round_prefer_floor", "round_prefer_ceil", "floor", "ceil":
        case("Resize", image, empty, *target, nearest_mode=rounding, **options)
    for mode in "linear", "cubic":
        case("Resize", image, empty, *target, mode=mode, **options)
case("Resize", image, None, f(1, 1, 3, 2), mode="cubic", cubic_coeff_a=-0.5, since=13)
case("Resize", u8(1, 2, 3, 3), None, None, [7, 4], axes=(3, 2), extrapolation_value=1.0)
case("Resize", x, empty, f(1, 1, 2.5), mode="linear", since=11)
options = {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "since": 11, "until": 12}
case("Resize", image, empty, f(1, 1, 2, 1.5), **options)
for mode, target in product(["linear", "cubic"], [f(1, 1, 0.45, 1.6), f(1, 1, 0.8, 0.5)]):
    options = {"mode": mode, "since": 18}
    for outside in 0, 1:
        case("Resize", image, None, target, antialias=1, exclude_outside=outside, **options)
    options = {"coordinate_transformation_mode": "half_pixel_symmetric", "mode": mode, "since": 19}
    case("Resize", image, None, target, **options)
case("Resize", image, empty, f(1, 1, 2, 0.7), mode="cubic", exclude_outside=1, since=11)
for mode, target in product(["nearest", "linear", "cubic"], [[2, 4, 5, 9], [2, 4, 1, 3]]):
    options = {"coordinate_transformation_mode": "tf_crop_and_resize", "mode": mode, "since": 11}
    region = f(0, 0, 0.21, -0.33, 1, 1, 0.9, 1.27)
    case("Resize", image, region, empty, target, extrapolation_value=7.0, **options)
for policy in "not_larger", "not_smaller":
    case("Resize", image, None, None, [4, 9], axes=(2, 3), keep_aspect_ratio_policy=policy)
case("Resize", image[:0], empty, f(1, 1, 2, 2), since=11)
rejected("Resize", image, empty, f(2, 2), since=11)
for mode in "nearest", "linear":
    case("Upsample", image, f(1, 1, 2, 1.5), mode=mode, until=9)
    case("Resize", image, f(1, 1, 0.6, 1.5), mode=mode, until=10)
for corners, padding in product([0, 1], ["zeros", "border"]):
    options = {"align_corners": corners, "padding_mode": padding}
    case("GridSample", image, r(2, 3, 5, 2), **options)
    case("GridSample", image, r(2, 3, 5, 2), mode="nearest", **options)
case("GridSample", r(1, 2, 3, 4, 5), r(1, 2, 3, 2, 3), since=20)
rois = image, f([0, 0, 5, 6], [1.3, 2.1, 1.6, 9], [-3, -2, 4, 4], [4, 4, 2, 2]), [0, 1, 1, 0]
case("RoiAlign", *rois)
case("RoiAlign", *rois, output_height=2, output_width=3, sampling_ratio=2, spatial_scale=0.5)
case("RoiAlign", *rois, output_height=2, coordinate_transformation_mode="output_half_pixel")

# Attention, recurrence and signals
q, k, v = r(2, 4, 3, 8), r(2, 2, 5, 8), r(2, 2, 5, 6)
case("Attention", q, k, v)
case("Attention", q, k, v, r(3, 5), scale=0.7, softcap=2.0, softmax_precision=1)
case("Attention", q, k, v, r(2, 1, 3, 5) > -1)
case("Attention", q, k, v, is_causal=1)
case("Attention", q, k, v, r(2, 1, 3, 5), is_causal=1)
case("Attention", q, k, v, r(3, 7), r(2, 2, 2, 8), r(2, 2, 2, 6), is_causal=1, outputs=4)
case("Attention", q, k, v, None, None, None, [5, 3])
case("Attention", r(2, 3, 16), r(2, 5, 8), r(2, 5, 6), q_num_heads=4, kv_num_heads=2)
for mode in 1, 2, 3:
    case("Attention", q, k, v, r(4, 3, 5), softcap=2.0, qk_matmul_output_mode=mode, outputs=4)
case("Attention", q, k, v, r(3, 5) > 9)
case("Attention", q, k, v, None, None, None, [5, 2], is_causal=1)
for causal, left, right in (0, 1, 2), (1, 1, -1), (0, -1, 0):
    options = {"is_causal": causal, "left_window_size": left, "right_window_size": right}
    case("Attention", q, k, v, None, r(2, 2, 2, 8), r(2, 2, 2, 6), outputs=3, **options)
rejected("Attention", r(2, 3, 16), r(2, 5, 8), r(2, 5, 6), q_num_heads=2, kv_num_heads=2, until=24)
rejected("Attention", q, k, v, r(2, 1, 1, 5), until=24)
case("Attention", q, k, v, r(2, 1, 1, 5), since=25)
rejected("Mod", x, x, until=27)
positions = n(2, 3, low=0, high=9)
case("RotaryEmbedding", q, r(9, 4), r(9, 4, seed=1), positions)
case("RotaryEmbedding", q, r(2, 3, 4), r(2, 3, 4, seed=1), interleaved=1)
case(
    "RotaryEmbedding",
    r(2, 3, 16),
    r(9, 2),
    -r(9, 2),
    positions,
    num_heads=2,
    rotary_embedding_dim=4,
)
rejected("RotaryEmbedding", q, r(1, 3, 4), r(1, 3, 4))
for ids, tokens in product([positions, [2]], [q, r(2, 3, 16)]):
    case("ms::RotaryEmbedding", tokens, ids, r(9, 4), r(9, 4, seed=1))
    case("ms::RotaryEmbedding", tokens, ids, r(9, 4), r(9, 4, seed=1), interleaved=1, scale=2.0)
options = {"num_heads": 2, "rotary_embedding_dim": 4, "is_packed_batching": 0}
case("ms::RotaryEmbedding", r(2, 3, 16), positions, r(9, 2), -r(9, 2), **options)
rejected("ms::RotaryEmbedding", q, positions + 9, r(9, 4), r(9, 4))


def masks(keys):
    """In each form that onnxruntime takes, for two sequences of three queries."""
    flags = n(2, 3, keys, low=0, high=2, kind=np.int32)
    return [None, np.int32([keys, 1]), flags, flags[:, 0], np.int32([[1], [0]]) * flags[:, 1]]


layer = r(2, 3, 6), r(6, 24) / 2, r(24)
for mask, causal in product([*masks(3), np.int32([3, 2, 1, 0]), np.int32([[0], [1]])], [0, 1]):
    options = {"num_heads": 2, "unidirectional": causal, "mask_filter_value": -3.0}
    case("ms::Attention", *layer, mask, None, r(2, 1, 3, 3), **options)
for mask, causal in product(masks(5)[:4], [0, 1]):
    options = {"num_heads": 2, "unidirectional": causal, "outputs": 2}
    case("ms::Attention", *layer, mask, r(2, 2, 2, 2, 4), **options)
case("ms::Attention", *layer, None, r(2, 2, 2, 0, 4), num_heads=2, scale=0.3, outputs=2)
case("ms::Attention", *layer[:2], num_heads=2, qkv_hidden_sizes=(6, 6, 12))
options = {"do_rotary": 0, "rotary_embedding_dim": 32, "past_present_share_buffer": 0}
case("ms::Attention", *layer, num_heads=4, outputs=2, **options)
rejected("ms::Attention", *layer, num_heads=3)
rejected("ms::Attention", *layer, num_heads=2, do_rotary=1)
rejected("ms::Attention", *layer, np.int32([[1, 1, 1]]), num_heads=2)

MULTI_HEAD, tokens = "ms::MultiHeadAttention", (r(2, 3, 8), r(2, 3, 8, seed=1), r(2, 3, 8, seed=2))
for mask, causal in product(masks(5), [0, 1]):
    options = {"num_heads": 2, "unidirectional": causal, "mask_filter_value": -3.0}
    caches = r(2, 2, 2, 4), r(2, 2, 2, 4, seed=1)
    case(MULTI_HEAD, *tokens, r(24), mask, r(1, 2, 3, 5), *caches, outputs=4, **options)
    case(MULTI_HEAD, tokens[0], r(2, 5, 8), r(2, 5, 6), r(22), mask, **options)
    case(MULTI_HEAD, tokens[0], r(2, 2, 5, 4), -r(2, 2, 5, 4), r(24), mask, **options)
case(MULTI_HEAD, *tokens, num_heads=4, scale=0.3, unidirectional=1, outputs=3)
case(MULTI_HEAD, *tokens, None, None, None, *[r(2, 2, 0, 4)] * 2, num_heads=2, outputs=3)
rejected(MULTI_HEAD, *tokens, num_heads=3)
rejected(MULTI_HEAD, r(2, 3, 2, 3, 4), num_heads=2)
rejected(MULTI_HEAD, *tokens, None, None, r(2, 1, 1, 3), num_heads=2)


def grouped(batch, new, past, lengths, *more, is_packed=False, into=CASES, **attributes):
    parts = [r(batch, new, width, seed=seed) for seed, width in enumerate([64, 32, 32])]
    parts = [np.concatenate(parts, 2), None, None] if is_packed else parts
    caches = [None if past is None else r(batch, 2, past, 16, seed=seed) for seed in (0, 1)]
    sizes = np.int32(lengths) - 1, np.int32(max(lengths))
    attributes = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3, "into": into, **attributes}
    case("ms::GroupQueryAttention", *parts, *caches, *sizes, *more, **attributes)


for step in (
    (2, 4, None, [4, 4]),
    (2, 4, 0, [4, 2]),
    (2, 1, 5, [6, 3]),
    (1, 3, 2, [5]),
    (1, 2, 8, [5]),
):
    tables, (batch, new, _, (total, *_)) = (r(9, 8), r(9, 8, seed=1)), step
    grouped(*step)
    grouped(*step, local_window_size=2, scale=0.1, softcap=1.5, smooth_softmax=1)
    grouped(*step, *tables, do_rotary=1, is_packed=True)
    grouped(*step, *tables, n(batch, new, low=0, high=5), do_rotary=1, rotary_interleaved=1)
    grouped(*step, None, None, None, r(1, 4, new, total), r(4), softcap=2.0)
    grouped(*step, causal=0)
options = {"k_quant_type": "NONE", "v_quant_type": "NONE", "qk_norm_epsilon": 0.1}
grouped(1, 2, 0, [2], qk_output=0, sliding_window_cache=0, **options)
grouped(2, 3, 2, [5, 5], into=REJECTED)
grouped(2, 3, None, [3], into=REJECTED)
grouped(1, 3, 0, [3], num_heads=8, into=REJECTED)
grouped(1, 1, 9, [10], *tables, do_rotary=1, into=REJECTED)

for op, gates, activations in (
    ("RNN", 1, ("Tanh",)),
    ("GRU", 3, ("Sigmoid", "Tanh")),
    ("LSTM", 4, ("Sigmoid", "Tanh", "Tanh")),
):
    for direction, d in ("forward", 1), ("reverse", 1), ("bidirectional", 2):
        weights = x, r(d, gates * 5, 4), r(d, gates * 5, 5)
        state = [r(d, gates * 10), np.int32([2, 1, 2]), r(d, 3, 5)]
        state += [r(d, 3, 5, seed=1), r(d, 15)] if op == "LSTM" else []
        options = {"hidden_size": 5, "direction": direction, "outputs": 3 if op == "LSTM" else 2}
        case(op, *weights, **options)
        case(op, *weights, *state, activations=activations * d, **options)
        case(op, *weights, activations=(*activations[:-1], "Relu") * d, **options)
        case(op, *weights, *state, clip=0.4, **options)
        if op == "LSTM":
            case(op, *weights, *state, input_forget=1, **options)
        if op == "GRU":
            case(op, *weights, *state, linear_before_reset=1, **options)
case("STFT", r(2, 40, 1), 4, r(16))
case("STFT", r(1, 40, 1), 3, None, 10, onesided=0)
case("STFT", r(1, 40, 2), 3, r(8), 8, onesided=0)
for periodic in 0, 1:
    case("BlackmanWindow HammingWindow HannWindow", 10, periodic=periodic)
case("DFT", r(2, 6, 1), onesided=1)
case("DFT", r(2, 5, 2), 8, inverse=1)
case("DFT", r(2, 3, 5, 1), 4, axis=2, until=19)
case("DFT", r(2, 3, 5, 1), None, 1, since=20)

# Sequences
items = np.fromiter([r(2, 3), r(1, 3), r(2, 3, seed=1)], object)
case("Identity", x)
case("SequenceConstruct", x, r(2))
case("SequenceEmpty", dtype=7)
case("SequenceLength SequenceErase", items)
case("SequenceInsert", items, x)
for position in 0, 2, -1, -3:
    case("SequenceAt SequenceErase", items, position)
    case("SequenceInsert", items, x, position)
rejected("SequenceAt SequenceErase", items, 3)
case("ConcatFromSequence", items, axis=0)
case("ConcatFromSequence", items[::2], axis=-1, new_axis=1)
rejected("ConcatFromSequence", items, axis=0, new_axis=1)
case("SplitToSequence", x, axis=1, keepdims=0)
for sizes in (), (3,), ([1, 0, 3],):
    case("SplitToSequence", x, *sizes, axis=-1)

# Tabular
case("ml::Scaler", r(2, 3), offset=(1.0, 2.0, 0.5), scale=(0.1, -1.0, 3.0))
case("ml::Scaler", n(2, 3), offset=(0.5,), scale=(0.1,))
for norm in "L1", "L2", "MAX":
    case("ml::Normalizer", r(3, 4) * f(1, 0, 2)[:, None], norm=norm)
case("ml::ArrayFeatureExtractor", x, [3, 0])
case("ml::ArrayFeatureExtractor", n(4), [[3], [0]])

# Quantization
zeros, scales = np.int8([1, -2, 3]), f(0.1, 0.02, 0.5)
case("QuantizeLinear", wide, 1.0)
case("QuantizeLinear", x, 0.01, np.uint8(100))
case("QuantizeLinear", x, 0.01, np.int16(-5), saturate=0)
case("QuantizeLinear", x, scales, zeros, since=13)
case("QuantizeLinear", r(3, 2), scales, zeros, axis=0)
case("QuantizeLinear", x, abs(r(2, 3, 2)), n(2, 3, 2, kind=np.int8), axis=2, block_size=2)
for kind in 2, 3:
    case("QuantizeLinear", x, 0.01, output_dtype=kind)
for kind in 1, 10:
    case("QuantizeLinear", r(99) * 30, 0.01, np.int16(0), precision=kind)
case("DequantizeLinear", u8(2, 3), 0.1, output_dtype=1)
case("DequantizeLinear", u8(2, 3), 0.1, np.uint8(200))
case("DequantizeLinear", n(2, 3, kind=np.int32), 0.1)
case("DequantizeLinear", n(2, 3, kind=np.int8), scales, zeros, since=13)
case("DequantizeLinear", u8(5, 2), r(3, 2), u8(3, 2), axis=0, block_size=2)
for values in x, abs(x), -abs(x), x * 0:
    case("DynamicQuantizeLinear", values, outputs=3)
case("MatMulInteger", u8(2, 3, 4), u8(4, 3))
case("MatMulInteger", u8(2, 4), n(4, 3, kind=np.int8), np.uint8(9), zeros)

# onnxruntime's fusions
case("ms::BiasGelu ms::FastGelu", x, r(4))
rejected("ms::BiasGelu ms::FastGelu", x, r(3))
PARAMETERS = {"LeakyRelu": (0.2,), "HardSigmoid": (0.3, 0.4), "Clip": (-1.0, 2.0)}
for name, values in {"Relu": (), "Sigmoid": (), "Tanh": (), **PARAMETERS}.items():
    options = {"activation": name, **({"activation_params": values} if values else {})}
    case("ms::FusedConv", image, r(3, 4, 1, 1), r(3), r(2, 3, 7, 6), **options)
    options = dict(zip(["activation_alpha", "activation_beta"], values, strict=False))
    if name != "Clip":
        case("ms::FusedGemm", *gemm[0], activation=name, **options, **gemm[1])
case("ms::FusedConv", image, r(3, 4, 1, 1), activation="HardSwish")
for name, names in ("Elu", "alpha"), ("Selu", "alpha gamma"), ("ThresholdedRelu", "alpha"):
    options = {f"activation_{name}": 0.3 + i for i, name in enumerate(names.split())}
    case("ms::FusedGemm", r(2, 3), r(3, 4), activation=name, **options)
for name in "Softplus", "Softsign":
    case("ms::FusedGemm", r(2, 3), r(3, 4), activation=name)
case("ms::FusedMatMul", x, r(4, 5))
case("ms::FusedMatMul", r(4), r(5, 4), transA=1, transB=1)
for flips in product([0, 1], repeat=4):
    options = dict(zip(["transA", "transB", "transBatchA", "transBatchB"], flips, strict=True))
    case("ms::FusedMatMul", r(3, 3, 3, 3), r(3, 3, 3, 3, seed=1), alpha=0.5, **options)
SKIPS = "ms::SkipLayerNormalization ms::SkipSimplifiedLayerNormalization"
case(SKIPS, x / 1e5, r(3, 4) / 1e5, r(4))
case(SKIPS, x, -x * x, *vectors[:2], epsilon=0.1, outputs=4)
case("ms::SkipLayerNormalization", x, r(1, 3, 4), *vectors[:3], outputs=4)
rejected(SKIPS, x, r(4), r(4))
rejected(SKIPS, x, x, r(1, 1, 4))
