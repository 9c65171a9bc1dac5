"""Why the candidate is slower, from the events of onnxruntime's profiler."""

from collections import defaultdict
from statistics import median
from typing import Any

from onnxdiff.ir import traits
from onnxdiff.runtime.records import OperatorTime

type Times = defaultdict[str, list[float]]

_MOST = 5
_LEAST_SHARE = 0.05  # of the time that all slower operators lose


def slow_operators(base: Times, candidate: Times, pace: float = 1.0) -> list[OperatorTime]:
    """Those that take longer than in the base, as onnxruntime runs them after its own fusions.

    `pace` is how much longer the base takes now than when it was profiled.
    """
    times = [
        OperatorTime(op=op, count=len(each), base_ms=pace * sum(base[op]), candidate_ms=sum(each))
        for op, each in candidate.items()
    ]
    lost = {time.op: max(0.0, time.candidate_ms - time.base_ms) for time in times}
    telling = [time for time in times if lost[time.op] > _LEAST_SHARE * sum(lost.values())]
    return sorted(telling, key=lambda time: -lost[time.op])[:_MOST]


def unfused_pairs(nodes: Times) -> int:
    """Places where codes become floats for an operator with no integer kernel, and codes again.

    A model that runs wholly on integers needs one QuantizeLinear, at its start.
    """
    return max(0, min(len(nodes["QuantizeLinear"]), len(nodes["DequantizeLinear"])) - 1)


def milliseconds(events: list[dict[str, Any]]) -> Times:
    """For each operator, what each of its nodes takes in one run.

    That is the node's median, which a cold first run or a busy moment does not move. A node in a
    loop counts as often as it ran. A node that only runs a subgraph does not count.
    """
    runs = max(1, sum(event["name"] == "model_run" for event in events))
    calls = defaultdict(list)
    for event in events:
        if event["cat"] == "Node" and event["name"].endswith("_kernel_time"):
            node = event["args"]["op_name"], event["name"], event["args"].get("node_index")
            calls[node].append(event["dur"] / 1e3)
    found = defaultdict(list)
    for (op, *_), durations in calls.items():
        if not traits.of(op).is_control:
            found[op].append(median(durations) * len(durations) / runs)
    return found
