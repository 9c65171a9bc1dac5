"""Fetches public models and optimizes them, as OUT/NAME/base.onnx and candidate.onnx.

    pip install torch "transformers<5" onnx onnxruntime onnxslim sympy
    python benchmarks/published.py OUT [NAME ...]

The models are downloaded from Hugging Face and keep their own licences.
"""

import shutil
import sys
from functools import partial
from pathlib import Path

import onnxslim
import torch
from huggingface_hub import hf_hub_download
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.transformers.optimizer import optimize_model
from transformers import AutoModelForImageClassification, WhisperModel

MINILM = "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"
KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"
PIPER = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def fetched(model, folder):
    """The path of the base, and that of the candidate to be."""
    base = shutil.copyfile(hf_hub_download(*model), folder / "base.onnx")
    return str(base), str(folder / "candidate.onnx")


def published_int8(model, folder):
    _, candidate = fetched(model, folder)
    shutil.copyfile(hf_hub_download(model[0], "onnx/model_quantized.onnx"), candidate)


def slimmed(model, folder):
    onnxslim.slim(*fetched(model, folder))


def minilm_fused(folder):
    base, candidate = fetched(MINILM, folder)
    optimize_model(base, "bert", num_heads=12, hidden_size=384, opt_level=0).save_model_to_file(
        candidate
    )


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


PAIRS = {
    "minilm_int8": partial(published_int8, MINILM),
    "minilm_fused": minilm_fused,
    "minilm_slim": partial(slimmed, MINILM),
    "resnet50": resnet50,
    "whisper_int8": whisper_int8,
    "kokoro_int8": partial(published_int8, KOKORO),
    "piper_slim": partial(slimmed, PIPER),
}

if __name__ == "__main__":
    for name in sys.argv[2:] or PAIRS:
        (folder := Path(sys.argv[1]) / name).mkdir(parents=True, exist_ok=True)
        PAIRS[name](folder)
