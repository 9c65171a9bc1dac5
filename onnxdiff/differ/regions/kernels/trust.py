"""Which nodes may be evaluated: those whose attributes a test holds to onnxruntime."""

from onnx import TensorProto

from onnxdiff.differ.regions.kernels import catalogue
from onnxdiff.inspection import schemas
from onnxdiff.inspection.graph import Attributes

_TYPES = "FLOAT DOUBLE BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64"

ONLY: dict[str, dict[str, tuple[object, ...]]] = {
    "BatchNormalization": {"training_mode": (0,), "momentum": ()},
    "Cast": {"to": tuple(map(TensorProto.DataType.Value, _TYPES.split()))},
    "ConvTranspose": {"output_shape": ()},
    "TopK": {"sorted": (1,)},
}


def is_trusted(op: str, opset: int, attributes: Attributes) -> bool:
    schema, only = schemas.schema(op, opset), ONLY.get(op, {})
    return (
        catalogue.find(op, opset) is not None
        and schema is not None
        and attributes.keys() <= schema.attributes.keys()
        and all(value in only[name] for name, value in attributes.items() if name in only)
    )
