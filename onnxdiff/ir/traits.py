"""What each operator is like. No other table groups operators by their nature.

Every default is the cautious answer. So an operator that is not listed is never shrunk, seen
through or taken to be smooth.
"""

import msgspec
from msgspec.structs import replace

OUTPUT = "(output)"  # reads one output of the model
ENTER = "(enter)"  # produces the inputs of a Loop or Scan body
PROJECTED_ATTENTION = "com.microsoft::ProjectedAttention"  # Attention, after its MatMul and Add
POSITION_BIAS = "com.microsoft::PositionBias"  # RelativePositionBias, with a row for each bucket


class Traits(msgspec.Struct, frozen=True, kw_only=True):
    is_smooth: bool = False  # no threshold in its operands' values changes what it does
    is_uniform: bool = False  # treats all positions along an axis alike, so one can be shortened
    is_elementwise: bool = False  # over operands that broadcast
    jumps: bool = False  # a step in its result, so that one rounding upstream can change it
    guards: bool = False  # may be there to stop NaN or infinity
    ranks: bool = False  # says which elements are the largest, so ties matter
    saturates: bool = False  # unequal values far from zero round to the same result
    takes_extremes: bool = False  # so a constant among its elements is a threshold
    commutes: bool = False
    rearranges: bool = False  # only moves elements, to places that no data decides
    picks: bool = False  # each element of its result is one of its first operand's
    indexes: bool = False  # its second operand holds positions in its first
    overwrites: bool = False  # returns one of its operands with a part replaced, as in a cache
    slides: bool = False  # moves a window over spatial axes
    recurs: bool = False  # carries a state along a sequence
    attends: bool = False  # is a whole attention, whose result at a padded token means nothing
    is_product: bool = False  # its work is in multiply-adds
    is_layer: bool = False  # linear, with a weight as its second operand
    multiplies: bool = False  # an infinite weight destroys its result
    adds: bool = False  # a weight of plus infinity does, and minus infinity may be a mask
    measures: bool = False  # reads only its operand's shape
    takes_shape: bool = False  # its second operand states the size of its result
    demands_a_size: bool = False  # fails on an axis of some lengths, whatever the values
    needs_room: bool = False  # may fail on an axis that is too short
    keeps_shape: bool = False  # for an operator that onnx cannot infer: that of its first operand
    keeps_sizes: bool = False  # on sizes it is a product or a copy, which two samples pin down
    selects: bool = False  # the data decides how long its result is, and it can be empty
    is_random: bool = False
    is_control: bool = False  # runs subgraphs
    is_quantized: bool = False  # reads or writes integer codes
    rounds_activations: bool = False  # so the least change upstream can flip a code
    matched_axes: tuple[int, int] | None = None  # of its input and its weight, which must be equal


_PLAIN = Traits(is_smooth=True, is_uniform=True)
_STEP = Traits(is_uniform=True, is_elementwise=True)
_JUMP = replace(_STEP, jumps=True)
_POINTWISE = replace(_PLAIN, is_elementwise=True)
_RESHAPE = replace(_PLAIN, rearranges=True, picks=True, keeps_sizes=True)
_CUT = replace(_RESHAPE, is_uniform=False)
_GATHER = Traits(is_smooth=True, picks=True, indexes=True, keeps_sizes=True, needs_room=True)
_SCALING = replace(_PLAIN, multiplies=True)
_VENDOR_NORM = replace(_SCALING, keeps_shape=True)
_PRODUCT = replace(_SCALING, is_product=True)
_LAYER = replace(_PRODUCT, is_layer=True)
_ATTENTION = Traits(is_smooth=True, attends=True, is_product=True)
_CODES = Traits(is_quantized=True)
_ROUNDS = replace(_CODES, rounds_activations=True)


def _vendor(names: str) -> str:
    return " ".join(f"com.microsoft::{name}" for name in names.split())


_GROUPS = {
    # Arithmetic and activations
    "Add Sum": replace(_POINTWISE, commutes=True, adds=True),
    "Mul": replace(_POINTWISE, commutes=True, multiplies=True, keeps_sizes=True),
    "Div": replace(_POINTWISE, multiplies=True),
    "Mean And Or Xor BitwiseAnd BitwiseOr BitwiseXor": replace(_POINTWISE, commutes=True),
    "Sub Neg Not BitwiseNot BitShift Pow Sqrt Reciprocal Exp Log Erf Gelu Mish Swish": _POINTWISE,
    "Sigmoid Tanh": replace(_POINTWISE, saturates=True),
    "Softplus Softsign Sin Cos Tan Asin Acos Atan": _POINTWISE,
    "Sinh Cosh Asinh Acosh Atanh": _POINTWISE,
    _vendor("Gelu FastGelu BiasGelu QuickGelu"): replace(_PLAIN, keeps_shape=True),
    # The same, with a threshold
    "Min Max": replace(_STEP, commutes=True, guards=True),
    "Where Clip IsNaN IsInf": replace(_STEP, guards=True),
    "Relu LeakyRelu Elu Selu Celu HardSigmoid HardSwish Abs": _STEP,
    "Equal": replace(_JUMP, commutes=True),
    "Greater GreaterOrEqual Less LessOrEqual ThresholdedRelu Shrink Sign": _JUMP,
    "Floor Ceil Round Mod": _JUMP,
    "PRelu": replace(_STEP, multiplies=True),
    "Cast": replace(_JUMP, keeps_sizes=True),
    # Layout
    "Identity Flatten Unsqueeze Transpose": _RESHAPE,
    "Squeeze": replace(_RESHAPE, demands_a_size=True),
    "Reshape": replace(_RESHAPE, takes_shape=True),
    "Concat": replace(_RESHAPE, picks=False),
    "Slice Split": _CUT,
    "Expand": replace(_PLAIN, picks=True, takes_shape=True),
    "Tile": Traits(is_smooth=True, picks=True, takes_shape=True),
    "DepthToSpace SpaceToDepth": replace(_PLAIN, picks=True),
    "Pad": replace(_PLAIN, needs_room=True),
    "Dropout": replace(_PLAIN, is_random=True),
    "Shape Size": replace(_PLAIN, measures=True, keeps_sizes=True),
    "ConstantOfShape": replace(_PLAIN, keeps_sizes=True),
    "Gather": replace(_GATHER, adds=True),
    "GatherElements GatherND": _GATHER,
    "Scatter ScatterElements ScatterND": Traits(is_smooth=True, indexes=True, overwrites=True),
    "TensorScatter": Traits(is_smooth=True, overwrites=True),
    "Range Trilu EyeLike Resize Upsample LRN STFT DFT ReverseSequence": Traits(is_smooth=True),
    "HannWindow HammingWindow BlackmanWindow ai.onnx.ml::Scaler": Traits(is_smooth=True),
    _vendor("BiasAdd BiasSplitGelu GemmFastGelu"): Traits(is_smooth=True),
    "SequenceConstruct SequenceEmpty SequenceAt SequenceInsert SequenceErase SequenceLength "
    "SplitToSequence ConcatFromSequence": Traits(is_smooth=True),
    # Reductions and normalization. A maximum counts as smooth: any probe has a largest element.
    "ReduceMax ReduceMin GlobalMaxPool": replace(_PLAIN, takes_extremes=True),
    "ReduceSum ReduceMean ReduceL1 ReduceL2 ReduceSumSquare": _PLAIN,
    "ReduceLogSum ReduceLogSumExp CumSum CumProd": _PLAIN,
    "Softmax LogSoftmax": replace(_PLAIN, saturates=True),
    "GlobalAveragePool GlobalLpPool": _PLAIN,
    "LpNormalization MeanVarianceNormalization": _PLAIN,
    "ReduceProd": replace(_PLAIN, keeps_sizes=True),
    "ArgMax ArgMin Hardmax": Traits(is_smooth=True, ranks=True),
    "TopK": Traits(is_smooth=True, ranks=True, demands_a_size=True),
    "BatchNormalization InstanceNormalization": replace(_SCALING, matched_axes=(1, 0)),
    "LayerNormalization RMSNormalization": replace(_SCALING, matched_axes=(-1, -1)),
    "GroupNormalization": _SCALING,
    "SimplifiedLayerNormalization": _VENDOR_NORM,
    _vendor("SkipLayerNormalization SkipSimplifiedLayerNormalization GroupNorm"): _VENDOR_NORM,
    _vendor("EmbedLayerNormalization"): Traits(multiplies=True),
    # Products and windows
    "MatMul": replace(_LAYER, matched_axes=(-1, -2)),
    "Conv": replace(_LAYER, slides=True, needs_room=True, matched_axes=(1, 1)),
    "ConvTranspose": replace(_LAYER, slides=True, needs_room=True, matched_axes=(1, 0)),
    "Gemm Einsum " + _vendor("FusedMatMul"): _PRODUCT,
    _vendor("FusedGemm FusedConv"): replace(_PRODUCT, is_smooth=False),
    "LSTM GRU RNN": replace(_PRODUCT, is_uniform=False, recurs=True, matched_axes=(-1, -1)),
    "MaxPool": replace(_PLAIN, slides=True, needs_room=True, picks=True, takes_extremes=True),
    "AveragePool LpPool": replace(_PLAIN, slides=True, needs_room=True),
    "Attention " + _vendor("Attention MultiHeadAttention"): _ATTENTION,
    _vendor("GroupQueryAttention"): replace(_ATTENTION, overwrites=True),
    PROJECTED_ATTENTION: _ATTENTION,
    f"RotaryEmbedding {POSITION_BIAS}": Traits(is_smooth=True),
    _vendor("RotaryEmbedding"): Traits(is_smooth=True, keeps_shape=True),
    # Quantization
    "DequantizeLinear " + _vendor("DequantizeLinear"): replace(_CODES, is_smooth=True),
    "MatMulInteger ConvInteger": replace(_PRODUCT, is_quantized=True),
    _vendor("MatMulNBits MatMulBnb4 MatMulFpQ4 MatMulNBitsMlp MatMulNBitsQkv QMoE"): _CODES,
    _vendor("MatMulBlockQuantizedFp4Weight MatMulBlockQuantizedFp8Weight"): _CODES,
    _vendor(
        "GatherBlockQuantized MatMulIntegerToFloat QAttention QEmbedLayerNormalization"
    ): _CODES,
    "QuantizeLinear DynamicQuantizeLinear QLinearConv QLinearMatMul": _ROUNDS,
    _vendor("QuantizeLinear DynamicQuantizeMatMul DynamicQuantizeLSTM QGemm QLinearConv"): _ROUNDS,
    _vendor("QLinearAdd QLinearMul QLinearWhere QLinearConcat QLinearSoftmax"): _ROUNDS,
    _vendor("QLinearSigmoid QLinearLeakyRelu QLinearAveragePool QLinearGlobalAveragePool"): _ROUNDS,
    # The rest
    "NonZero NonMaxSuppression": Traits(selects=True),
    "Compress": Traits(selects=True, picks=True),
    "RandomNormal RandomNormalLike RandomUniform RandomUniformLike Bernoulli Multinomial": Traits(
        is_random=True
    ),
    f"If Loop Scan SequenceMap {ENTER}": Traits(is_control=True),
}
_TABLE = {op: traits for ops, traits in _GROUPS.items() for op in ops.split()}
_CAUTIOUS = Traits()


def of(op: str) -> Traits:
    """`op` is spelled as in `Node.op`: "Conv", or "com.microsoft::Attention"."""
    return _TABLE.get(op, _CAUTIOUS)
