"""Rebuilds onnxdiff/targets/tables/ from the runtimes' own registries and published lists.

    python scripts/build_targets.py WORK_FOLDER [TARGET ...] [--tensorrt-list FILE_OR_URL]

It installs each runtime into the work folder, and reuses what it finds there. It needs Linux, uv,
npm, a C compiler and binutils, and no GPU. The releases are named in `target_tables/installs.py`.
"""

import argparse
import json
from collections.abc import Callable
from pathlib import Path

import msgspec
from target_tables import additions, onnxruntime_tables, openvino_table, tensorrt_table, web_tables

from onnxdiff.inspection.runtimes import ADDITIONS
from onnxdiff.targets.table import ONNXRUNTIME, TABLES, Table


def write(name: str, table: Table) -> None:
    """One operator a line, so that a new release makes a diff that can be read."""
    head = msgspec.to_builtins(msgspec.structs.replace(table, operators={}))
    fields = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in head.items()]
    rows = [f'"{op}":{bytes(entry).decode()}' for op, entry in sorted(table.operators.items())]
    operators = '"operators": {\n' + ",\n".join(rows) + "\n}"
    (TABLES / f"{name}.json").write_text("{\n" + ",\n".join([*fields, operators]) + "\n}\n")


# Each may read the tables before it.
BUILDERS: dict[str, Callable[[argparse.Namespace], Table]] = {
    ONNXRUNTIME: lambda options: onnxruntime_tables.cpu(options.work),
    "onnxruntime-cuda": lambda options: onnxruntime_tables.cuda(options.work),
    "onnxruntime-web": lambda options: web_tables.webassembly(options.work),
    "onnxruntime-webgpu": lambda options: web_tables.webgpu(options.work),
    "openvino": lambda options: openvino_table.build(options.work),
    "tensorrt": lambda options: tensorrt_table.build(options.tensorrt_list),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("work", type=lambda text: Path(text).resolve())
    parser.add_argument("targets", nargs="*", help=f"any of {', '.join(BUILDERS)}; default: all")
    parser.add_argument("--tensorrt-list", default=tensorrt_table.ADDRESS)
    options = parser.parse_args()
    if unknown := set(options.targets) - BUILDERS.keys():
        parser.error(f"there is no target {min(unknown)}")
    for name in (name for name in BUILDERS if name in (options.targets or BUILDERS)):
        write(name, BUILDERS[name](options))
        print(f"wrote {name}")
    ADDITIONS.write_text(json.dumps(additions.extract(), indent=1) + "\n")


if __name__ == "__main__":
    main()
