"""Exports public models and optimizes them, as OUT/NAME/base.onnx and candidate.onnx.

    pip install torch "transformers<5" onnx onnxruntime onnxslim
    python benchmarks/published.py OUT

The models are downloaded from Hugging Face and keep their own licences.
"""

import sys
from pathlib import Path

import onnxslim
import torch
from onnxruntime.quantization import quantize_dynamic
from transformers import AutoModelForImageClassification, WhisperModel


def export(model, shape, path):
    options = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}, "opset_version": 17}
    sample = (torch.randn(shape),)
    torch.onnx.export(
        model.eval(), sample, path, dynamo=False, do_constant_folding=False, **options
    )


def resnet50(folder):
    """Every BatchNormalization is folded."""
    model = AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    export(model, (1, 3, 224, 224), folder / "base.onnx")
    onnxslim.slim(str(folder / "base.onnx"), str(folder / "candidate.onnx"))


def whisper_int8(folder):
    """Simplified, then quantized."""
    model = WhisperModel.from_pretrained("openai/whisper-tiny", attn_implementation="eager")
    export(model.encoder, (1, 80, 3000), folder / "base.onnx")
    onnxslim.slim(str(folder / "base.onnx"), str(folder / "candidate.onnx"))
    quantize_dynamic(folder / "candidate.onnx", folder / "candidate.onnx")


if __name__ == "__main__":
    for build in (resnet50, whisper_int8):
        (folder := Path(sys.argv[1]) / build.__name__).mkdir(parents=True, exist_ok=True)
        build(folder)
