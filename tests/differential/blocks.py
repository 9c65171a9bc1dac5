"""The pieces of generated graphs. Each takes the builder and a tensor, and returns a tensor.

TOKENS work on [batch, token, width], IMAGES on [batch, width, row, column], and ANY on both.
"""

import numpy as np
from onnx import TensorProto

from differential import attentions
from differential.builder import BOOL, FLOAT, INT32, INT64, VENDOR, VOCABULARY

ANY, TOKENS, IMAGES, HEADS = [], [], [], []


def among(family):
    return lambda block: family.append(block) or block


# Arithmetic and thresholds


@among(ANY)
def activation(g, x, rank):
    plain = "Relu Sigmoid Tanh Abs Neg Erf Softplus Softsign Sin HardSigmoid Selu Identity Dropout"
    if g.number(0, 3):
        return g.node(g.pick(plain.split()), x)
    return g.node(g.pick(["LeakyRelu", "Elu", "Celu", "ThresholdedRelu"]), x, alpha=0.3)


@among(ANY)
def affine(g, x, rank):
    for _ in range(g.number(1, 3)):
        vector = g.weight(g.width, *[1] * (rank - 3) * 2) + 1.5
        x = g.node(g.pick(["Add", "Sub", "Mul", "Div"]), x, g.pick([1.0, 0.5, 3.0, vector, vector]))
    return x


@among(ANY)
def clamp(g, x, rank):
    low, high = g.pick([(0.0, 6.0), (-1.0, 1.0), (-20.0, 20.0), (0.5, 100.0)])
    x = g.Relu(x) if g.number(0, 1) else x
    return g.Min(g.Max(x, low), high) if g.respelled else g.Clip(x, low, high)


@among(ANY)
def select(g, x, rank):
    limit, fill = g.pick([0.0, 0.5, 1.0, 10.0]), g.pick([0.0, -1.0, 5.0])
    other = g.Mul(x, 0.1) if g.number(0, 1) else fill
    if g.respelled:
        return g.Where(g.LessOrEqual(x, limit), other, x)
    return g.Where(g.Greater(x, limit), x, other)


@among(ANY)
def logic(g, x, rank):
    flags = g.node(g.pick(["And", "Or", "Xor"]), g.GreaterOrEqual(x, -1.0), g.Not(g.Less(x, 2.0)))
    return g.Mul(x, g.Cast(flags, to=FLOAT))


@among(ANY)
def stairs(g, x, rank):
    step = g.pick([0.25, 2.0])
    return g.Add(x, g.node(g.pick(["Floor", "Ceil", "Round", "Sign"]), g.Div(x, step)))


@among(ANY)
def gelu(g, x, rank):
    if g.respelled:
        return g.Gelu(x) if g.opset >= 20 else g.Gelu(x, **VENDOR)
    return g.Mul(g.Mul(x, g.Add(g.Erf(g.Div(x, 2**0.5)), 1.0)), 0.5)


@among(ANY)
def gate(g, x, rank):
    if g.number(0, 1):
        return g.Mul(x, g.Sigmoid(g.Mul(x, 1.702)))
    if g.respelled and g.opset >= 14:
        return g.HardSwish(x)
    return g.Div(g.Mul(x, g.Clip(g.Add(x, 3.0), 0.0, 6.0)), 6.0)


@among(ANY)
def powers(g, x, rank):
    square = g.Add(g.Mul(x, x) if g.respelled else g.Pow(x, 2.0), 1.0)
    return g.Mul(x, g.Reciprocal(g.Sqrt(square))) if g.number(0, 1) else g.Log(square)


@among(ANY)
def integers(g, x, rank):
    kind, array = g.pick([(INT32, np.int32), (INT64, np.int64)])
    codes = g.Cast(g.Mul(g.Tanh(x), 100.0), to=kind)
    codes = g.node(g.pick(["Mod", "Div", "Max", "Mul"]), codes, array(g.pick([3, 7, -4])))
    return g.Add(x, g.Cast(codes, to=FLOAT))


@among(ANY)
def rounded(g, x, rank):
    zero = g.pick([np.uint8(128), np.uint8(0), np.int8(0), np.int8(-5)])
    scale = g.pick([0.01937, 0.09713])  # round ones make ties, which may fall either way
    return g.DequantizeLinear(g.QuantizeLinear(x, scale, zero), scale, zero)


@among(ANY)
def widened(g, x, rank):
    return g.Cast(g.Add(g.Cast(x, to=TensorProto.DOUBLE), np.float64(0.5)), to=FLOAT)


@among(ANY)
def residual(g, x, rank):
    return g.Add(x, g.pick([activation, affine, gate, clamp])(g, x, rank))


# Shape arithmetic


@among(ANY)
def flattened(g, x, rank):
    rows = g.Reshape(x, g.shape(g.size(x, 0), -1))
    return g.Reshape(g.Tanh(rows), g.Shape(x))


@among(ANY)
def transposed(g, x, rank):
    order = g.random.sample(range(rank), rank)
    return g.Transpose(g.Relu(g.Transpose(x, perm=order)), perm=np.argsort(order).tolist())


@among(ANY)
def averaged(g, x, rank):
    axis = rank - 2
    if g.respelled:
        return g.Sub(x, g.reduce("Mean", x, [axis]))
    return g.Sub(x, g.Div(g.reduce("Sum", x, [axis]), g.Cast(g.size(x, axis), to=FLOAT)))


@among(ANY)
def expanded(g, x, rank):
    peak = g.reduce(g.pick(["Max", "Min", "L2", "Mean"]), x, [g.number(1, rank - 1)])
    return g.Add(x, peak if g.respelled else g.Expand(peak, g.Shape(x)))


@among(ANY)
def cut(g, x, rank):
    g.tokens = None
    start, end, step = g.pick([(0, 2**62, 1), (0, 16, 1), (-3, 99, 1), (0, 99, 2), (-1, -99, -1)])
    return g.Slice(x, [start], [end], [rank - 2], [step])


@among(ANY)
def padded(g, x, rank):
    g.tokens, pads = None, [0] * 2 * rank
    pads[rank - 2], pads[-2] = g.number(0, 2), g.number(0, 2)
    return g.Pad(x, pads, mode=g.pick(["constant", "edge"]))


# Control flow


@among(ANY)
def branch(g, x, rank):
    def side(block):
        return g.subgraph(lambda: [block(g, x, rank)], [], [(FLOAT, rank)])

    condition = g.pick(
        [
            lambda: g.constant(bool(g.number(0, 1))),
            lambda: g.input("flag", BOOL, []),
            lambda: g.Greater(g.size(x, rank - 2), g.pick([1, 4, 12])),
            lambda: g.Greater(g.reduce("Mean", x, list(range(rank)), 0), 0.0),
        ]
    )()
    return g.If(condition, then_branch=side(affine), else_branch=side(activation))


@among(ANY)
def repeated(g, x, rank):
    trips, factor = g.number(1, 4), g.pick([0.5, 1.5])

    def step(value):
        return g.Add(g.Tanh(g.Mul(value, factor)), x)

    if g.respelled:
        value = x
        for _ in range(trips):
            value = step(value)
        return value
    ports = [(BOOL, 0), (FLOAT, rank)]
    body = g.subgraph(lambda _, go, value: [go, step(value)], [(INT64, 0), *ports], ports)
    return g.Loop(trips, True, x, body=body)


@among(TOKENS)
def running_sum(g, x, rank):
    def add(total, row):
        return [g.Add(total, row)] * 2

    is_scan = g.number(0, 1)
    if g.respelled:
        return g.CumSum(x, 1)
    zeros, row = g.ConstantOfShape(g.shape(g.size(x, 0), g.width)), (FLOAT, 2)
    if is_scan:
        axes = {"scan_input_axes": [1], "scan_output_axes": [1], "num_scan_inputs": 1}
        return g.Scan(zeros, x, body=g.subgraph(add, [row] * 2, [row] * 2), outputs=2, **axes)[1]
    body = g.subgraph(
        lambda i, go, total: [go, *add(total, g.Gather(x, i, axis=1))],
        [(INT64, 0), (BOOL, 0), row],
        [(BOOL, 0), row, row],
    )
    return g.Transpose(g.Loop(g.size(x, 1), True, zeros, body=body, outputs=2)[1], perm=[1, 0, 2])


@among(TOKENS)
def reordered(g, x, rank):
    sizes = [first := g.number(1, g.width - 1), g.width - first]
    if g.respelled:
        return g.Concat(*g.Split(x, sizes, axis=2, outputs=2)[::-1], axis=2)
    parts = g.SplitToSequence(x, sizes, axis=2)
    return g.ConcatFromSequence(
        g.SequenceInsert(g.SequenceErase(parts, 0), g.SequenceAt(parts, 0)), axis=2
    )


# Layers over tokens


@among(TOKENS)
def dense(g, x, rank):
    w, g.width = g.weight(g.width, width := g.pick([4, 8, 12])), width
    bias = g.weight(width)
    if g.number(0, 1):
        return g.Add(
            g.Einsum(x, w, equation="bti,io->bto") if g.respelled else g.MatMul(x, w), bias
        )
    rows = g.Gemm(g.Reshape(x, [-1, len(w)]), w.T, bias, transB=1)
    return g.Reshape(activation(g, rows, 2), g.shape(g.size(x, 0), g.size(x, 1), width))


@among(TOKENS)
def integer_dense(g, x, rank):
    w = (g.weight(g.width, g.width) * 60).clip(-63, 63).astype(np.int8)  # no sum can saturate
    codes, scale, zero = g.DynamicQuantizeLinear(x, outputs=3)
    return g.Mul(g.Cast(g.MatMulInteger(codes, w, zero, np.int8(0)), to=FLOAT), g.Mul(scale, 0.01))


@among(TOKENS)
def quantized_dense(g, x, rank):
    codes = (g.weight(g.width, g.width) * 60).clip(-63, 63).astype(np.int8)
    w = g.DequantizeLinear(codes, 0.010317, np.int8(0))
    return rounded(g, g.MatMul(rounded(g, x, rank), w), rank)


@among(TOKENS)
def layer_norm(g, x, rank):
    scale, bias, epsilon = g.weight(g.width) + 1, g.weight(g.width), g.pick([1e-5, 1e-2])
    if g.respelled and g.opset >= 17:
        return g.LayerNormalization(x, scale, bias, epsilon=epsilon)
    centered = g.Sub(x, g.reduce("Mean", x, [-1]))
    spread = g.Sqrt(g.Add(g.reduce("Mean", g.Pow(centered, 2.0), [-1]), epsilon))
    return g.Add(g.Mul(g.Div(centered, spread), scale), bias)


@among(TOKENS)
def rms_norm(g, x, rank):
    scale = g.weight(g.width) + 1
    if g.respelled and g.opset >= 23:
        return g.RMSNormalization(x, scale, epsilon=1e-5)
    return g.Mul(g.Div(x, g.Sqrt(g.Add(g.reduce("Mean", g.Pow(x, 2.0), [-1]), 1e-5))), scale)


@among(TOKENS)
def softmax(g, x, rank):
    return g.node(g.pick(["Softmax", "LogSoftmax"]), x, axis=g.pick([-1, 1]))


TOKENS += [attentions.plain_attention, attentions.padded_attention, attentions.decoder_attention]


@among(TOKENS)
def skip_norm(g, x, rank):
    skip, scale, bias = g.Tanh(x), g.weight(g.width) + 1, g.weight(g.width)
    if g.respelled:
        return g.SkipLayerNormalization(x, skip, scale, bias, epsilon=1e-3, **VENDOR)
    return (
        g.LayerNormalization(g.Add(x, skip), scale, bias, epsilon=1e-3)
        if g.opset >= 17
        else (g.SkipLayerNormalization(skip, x, scale, bias, epsilon=1e-3, **VENDOR))
    )


@among(TOKENS)
def scanned_cell(g, x, rank):
    w, r, steps = g.weight(4, g.width), g.weight(4, 4, scale=0.3), g.Transpose(x, perm=[1, 0, 2])
    g.width, row = 4, (FLOAT, 2)
    if g.respelled:
        y = g.Squeeze(g.RNN(steps, w[None], r[None], hidden_size=4), [1])
    else:
        zeros = g.ConstantOfShape(g.shape(g.size(x, 0), 4))
        body = g.subgraph(
            lambda h, step: [g.Tanh(g.Add(g.MatMul(step, w.T), g.MatMul(h, r.T)))] * 2,
            [row] * 2,
            [row] * 2,
        )
        y = g.Scan(zeros, steps, body=body, num_scan_inputs=1, outputs=2)[1]
    return g.Transpose(y, perm=[1, 0, 2])


@among(TOKENS)
def scattered(g, x, rank):
    best = g.ArgMax(x, axis=2)
    return g.ScatterElements(x, best, g.Neg(g.GatherElements(x, best, axis=2)), axis=2)


@among(TOKENS)
def triangular(g, x, rank):
    products = g.MatMul(g.Tanh(x), g.Transpose(g.Sigmoid(x), perm=[0, 2, 1]))
    diagonal, places = g.pick([0, 1, 6, 20]), g.Range(0, g.size(x, 1), 1)
    if g.respelled and g.opset >= 14:
        return g.MatMul(g.Trilu(products, diagonal, upper=0), x)
    is_kept = g.LessOrEqual(places, g.Add(g.Unsqueeze(places, [1]), diagonal))
    return g.MatMul(g.Where(is_kept, products, 0.0), x)


@among(TOKENS)
def recurrent(g, x, rank):
    op, gates = g.pick([("RNN", 1), ("GRU", 3), ("LSTM", 4)])
    direction, count = g.pick([("forward", 1), ("reverse", 1), ("bidirectional", 2)])
    shapes = (gates * 4, g.width), (gates * 4, 4), (gates * 8,)
    weights, g.width = [g.weight(count, *shape, scale=0.3) for shape in shapes], 4 * count
    y = g.node(op, g.Transpose(x, perm=[1, 0, 2]), *weights, hidden_size=4, direction=direction)
    return g.Reshape(g.Transpose(y, perm=[2, 0, 1, 3]), [0, 0, g.width])


@among(TOKENS)
def embedded(g, x, rank):
    if not g.tokens:
        return x
    ids = g.input("ids", INT64, g.tokens)
    x = g.Add(x, g.Gather(g.weight(VOCABULARY, g.width), ids))
    special = g.Unsqueeze(g.Equal(ids, g.number(0, VOCABULARY - 1)), [2])
    return g.Where(special, 0.0, x)


@among(TOKENS)
def masked(g, x, rank):
    if not g.tokens:
        return x
    return g.Mul(x, g.Unsqueeze(g.Cast(g.input("mask", INT64, g.tokens), to=FLOAT), [-1]))


@among(TOKENS)
def positioned(g, x, rank):
    table, length = g.weight(64, g.width), g.size(x, 1)
    if g.respelled:
        return g.Add(x, g.Slice(table, [0], g.shape(length)))
    return g.Add(x, g.Gather(table, g.Range(0, length, 1)))


@among(TOKENS)
def cached(g, x, rank):
    if not g.tokens:
        return x
    past, g.tokens = g.input("past_key", FLOAT, [g.tokens[0], "past_length", g.width]), None
    return g.Concat(past, x, axis=1)


@among(TOKENS)
def permuted(g, x, rank):
    return g.Gather(x, g.random.sample(range(g.width), g.width), axis=2)


# Layers over images


@among(IMAGES)
def convolution(g, x, rank):
    taps, group, width = g.pick([1, 3]), g.pick([1, 1, 2]), g.pick([4, 8])
    w, bias, g.width = g.weight(width, g.width // group, taps, taps), g.weight(width), width
    options, pad = {"strides": [g.pick([1, 1, 2])] * 2, "group": group}, taps // 2
    if g.number(0, 1) and not g.respelled:
        x = g.Conv(g.Pad(x, [0, 0, pad, pad] * 2), w, bias, **options)
    else:
        x = g.Conv(x, w, bias, pads=[pad] * 4, **options)
    return g.pick([batch_norm, affine, activation, clamp])(g, x, rank)


@among(IMAGES)
def batch_norm(g, x, rank):
    scale, bias, mean, spread = g.weight(4, g.width)
    return g.BatchNormalization(x, scale + 1, bias, mean, abs(spread) + 0.1)


@among(IMAGES)
def instance_norm(g, x, rank):
    return g.InstanceNormalization(x, g.weight(g.width) + 1, g.weight(g.width), epsilon=1e-2)


@among(IMAGES)
def pool(g, x, rank):
    op, strides = g.pick(["MaxPool", "AveragePool"]), [g.number(1, 2)] * 2
    if g.number(0, 1):
        return g.node(op, g.Pad(x, [0, 0, 1, 1] * 2), kernel_shape=[3, 3], strides=strides)
    return g.node(op, x, kernel_shape=[3, 3], strides=strides, pads=[1] * 4)


@among(IMAGES)
def excited(g, x, rank):
    mean = g.reduce("Mean", x, [2, 3]) if g.respelled else g.GlobalAveragePool(x)
    return g.Mul(x, g.Sigmoid(g.Conv(mean, g.weight(g.width, g.width, 1, 1))))


@among(IMAGES)
def upsampled(g, x, rank):
    if g.number(0, 1):
        return g.ConvTranspose(x, g.weight(g.width, g.width, 2, 2), strides=[2, 2])
    how = {"coordinate_transformation_mode": g.pick(["half_pixel", "asymmetric", "align_corners"])}
    return g.Resize(x, "", np.float32([1, 1, 2, 2]), mode=g.pick(["nearest", "linear"]), **how)


@among(IMAGES)
def shuffled(g, x, rank):
    return g.SpaceToDepth(
        g.Relu(g.DepthToSpace(x, blocksize=2, mode=g.pick(["DCR", "CRD"]))), blocksize=2
    )


# Further outputs


@among(HEADS)
def detected(g, x, rank):
    boxes = g.Reshape(x, [1, -1, 4])
    scores = g.Transpose(g.reduce("Mean", boxes, [2]), perm=[0, 2, 1])  # a Sigmoid would make ties
    limits = [g.pick([3, 20])], np.float32([0.5]), np.float32([g.pick([-0.8, 0.8])])
    chosen = g.Gather(g.NonMaxSuppression(boxes, scores, *limits), 2, axis=1)
    g.output(g.Reshape(g.Gather(boxes, chosen, axis=1), [-1, 2, 2]), 3)


@among(HEADS)
def reduced(g, x, rank):
    kind = g.pick(["Sum", "Mean", "Max", "L1", "LogSumExp"])
    g.output(g.reduce(kind, x, [g.number(0, rank - 1)], 0), rank - 1)


@among(HEADS)
def ranked(g, x, rank):
    axis = 2 if rank == 3 else 1
    if g.number(0, 1):
        g.output(g.ArgMax(x, axis=axis, keepdims=0), rank - 1, INT64)
    else:
        g.output(g.TopK(x, [2], axis=axis, outputs=2)[0], rank)


@among(HEADS)
def counted(g, x, rank):
    flags = g.Cast(g.Greater(x, g.pick([0.0, 0.5])), to=INT64)
    g.output(g.reduce("Sum", flags, list(range(1, rank)), 0), 1, INT64)


@among(HEADS)
def filtered(g, x, rank):
    """Its result is empty for some inputs."""
    flags = g.Greater(values := g.Reshape(x, [-1]), g.pick([0.0, 0.5, 3.0]))
    if g.number(0, 1) != g.respelled:
        kept = g.Compress(values, flags)
    else:
        kept = g.Gather(values, g.Squeeze(g.NonZero(flags), [0]))
    column = g.Unsqueeze(g.Mul(kept, 2.0), [1])
    g.output(g.Concat(column, g.Neg(column), axis=1), 2)
