"""Rewrites that give a node its canonical form as it enters the graph. They are trusted."""

from onnxdiff.ir.builder import Lowering
from onnxdiff.ir.lowerings import arithmetic, fused, layouts, plain, quantization, rearranging


def by_operator() -> dict[str, Lowering]:
    tables = (arithmetic, plain, rearranging, quantization, fused)
    return {
        op: how for table in tables for op, how in table.LOWERINGS.items()
    } | layouts.lowerings()
