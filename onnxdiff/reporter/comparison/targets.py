"""How both models fare on each target."""

from onnxdiff.reporter.document import Details, Grid, Section, State
from onnxdiff.reporter.grids import cut, more, pruned
from onnxdiff.targets.records import Fit, Loading, Obstacle, TargetDiff
from onnxdiff.words import code, listing, plural


def section(diffs: list[TargetDiff], most: int) -> Section:
    def row(diff: TargetDiff) -> list[str]:
        why = listing(map(_obstacle, diff.candidate.obstacles), max(most // 2, 2), "; ")
        return [
            diff.target,
            _state(diff.base),
            _state(diff.candidate),
            _extent(diff.candidate) + why,
        ]

    shown, rest = cut(diffs, max(most, 20))
    columns = ["Target", "Before", "After", "Why"]
    grid = pruned(Grid(columns, list(map(row, shown)), None, more(len(rest), columns)))
    sources = Grid(["Target", "Known from"], [[diff.target, diff.source] for diff in shown])
    running = sum(diff.candidate.outcome is not Loading.REFUSED for diff in diffs)
    text = f"the candidate runs on {running or 'none'} of {plural(len(diffs), 'target')}"
    return Section("Targets", text, [grid, Details("Sources", [sources])])


def _state(fit: Fit | None) -> State:
    if fit is None:
        return State("not known")
    if fit.outcome is Loading.RUNS:
        return State("runs", "pass")
    if fit.outcome is Loading.FALLS_BACK:
        return State(f"runs, {plural(fit.cpu_nodes, 'node')} on the CPU", "warn")
    is_certain = any(obstacle.is_confirmed for obstacle in fit.obstacles)
    return State("does not load", "fail") if is_certain else State("may not load", "warn")


def _extent(fit: Fit) -> str:
    return f"in {plural(fit.cpu_pieces, 'piece')}: " if fit.outcome is Loading.FALLS_BACK else ""


def _obstacle(obstacle: Obstacle) -> str:
    nodes = obstacle.nodes
    where = f"{len(nodes):,} nodes, such as " * (len(nodes) > 1)
    return f"{obstacle.reason} ({where}{code(nodes[0])})" if nodes else obstacle.reason
