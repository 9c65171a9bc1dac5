"""The long mode: `python tests/differential --pairs 1000 --seed 7 --out DIR`."""

import argparse
import sys
from pathlib import Path

sys.path[0] = str(Path(__file__).parent.parent)

from differential.campaign import outcomes, summary  # noqa: E402

parser = argparse.ArgumentParser(description="Holds verdicts to onnxruntime on generated pairs.")
parser.add_argument("--pairs", type=int, default=1000)
parser.add_argument("--seed", default="0")
parser.add_argument(
    "--out", type=Path, required=True, help="a folder for the pairs that are missed"
)
options, found = parser.parse_args(), []

for outcome in outcomes(f"{options.seed}-{index}" for index in range(options.pairs)):
    found.append(outcome._replace(models=()))
    if outcome.miss or outcome.truth == "skipped":
        print(f"{outcome.miss or outcome.truth} {outcome.seed}: {outcome.story}", flush=True)
    if outcome.miss:
        folder = options.out / outcome.miss.replace(" ", "-") / outcome.seed
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in zip(["base", "candidate"], outcome.models, strict=True):
            (folder / f"{name}.onnx").write_bytes(content)
        (folder / "about.txt").write_text("\n".join([outcome.story, *outcome.warnings, ""]))

print(summary(found))
sys.exit(any(o.miss in ("false pass", "false fail", "internal error") for o in found))
