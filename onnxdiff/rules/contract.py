"""Rules for the inputs and outputs."""

from collections.abc import Callable

from onnxdiff.differ.contract import Change, PortDiff, Side
from onnxdiff.differ.records import Status
from onnxdiff.inspection.ports import Port
from onnxdiff.ir import traits
from onnxdiff.rules.graph import rewrites
from onnxdiff.rules.report import Severity
from onnxdiff.rules.rule import Facts, Hit, Hits, rule
from onnxdiff.words import code, listing, names

_BOTH: tuple[Side, ...] = ("input", "output")
_SCRIPT_CASTS = (
    "`onnxdiff script BASE CANDIDATE` adds them between float types, or int32 and int64."
)


def _changed(facts: Facts, sides: tuple[Side, ...], *changes: Change) -> list[PortDiff]:
    ports = facts.diff.ports
    return [p for p in ports if p.side in sides and any(c in p.changes for c in changes)]


def _hit(ports: list[PortDiff], message: str, show: Callable[[Port], str] | None = None) -> Hits:
    """Puts the ports in place of `{}`, each with its `show` before and after."""

    def described(diff: PortDiff) -> str:
        if show and diff.base and diff.candidate:
            return f"{code(diff.name)} ({code(show(diff.base))} -> {code(show(diff.candidate))})"
        return code(diff.name)

    if ports:
        yield Hit([port.name for port in ports], message.format(listing(map(described, ports))))


def _corrected(facts: Facts) -> list[PortDiff]:
    """Outputs that the base misdeclares, and that the candidate declares as they always were."""
    real = {port.name: port for port in facts.diff.base.misdeclared_outputs}
    changed = _changed(facts, ("output",), Change.DTYPE, Change.RANK, Change.RESIZED)
    stale = ((port, real[port.name]) for port in changed if port.name in real)
    return [
        port for port, truth in stale if port.candidate and not truth.contradicts(port.candidate)
    ]


def _broken(facts: Facts, sides: tuple[Side, ...], change: Change) -> list[PortDiff]:
    corrected = _corrected(facts)
    return [port for port in _changed(facts, sides, change) if port not in corrected]


def _shape(port: Port) -> str:
    return port.shape_text


@rule(
    "contract.input-removed",
    Severity.ERROR,
    why="An input is gone. A runtime rejects a feed that the model does not declare, even one "
    "that was never used.",
    fix="Keep the input in the graph, or update every caller first. If the base never used it, "
    "`onnxdiff script BASE CANDIDATE` adds it back.",
)
def input_removed(facts: Facts) -> Hits:
    ports = _changed(facts, ("input",), Change.REMOVED)
    return _hit(ports, "Input removed: {}. Callers that still feed it are rejected.")


@rule(
    "contract.output-removed",
    Severity.ERROR,
    why="An output is gone, so callers that ask for it fail.",
    fix="Keep the output in the graph, or update every caller first.",
)
def output_removed(facts: Facts) -> Hits:
    ports = _changed(facts, ("output",), Change.REMOVED)
    return _hit(ports, "Output removed: {}. Callers that ask for it fail.")


@rule(
    "contract.renamed",
    Severity.ERROR,
    why="An input or output has another name, often because a final Identity was removed. "
    "Callers use these names.",
    fix="Give the port its old name back. `onnxdiff script BASE CANDIDATE` does, where it "
    "is plainly the same port.",
)
def renamed(facts: Facts) -> Hits:
    for side in _BOTH:
        ports = _changed(facts, (side,), Change.RENAMED)
        pairs = [f"{code(p.name)} -> {code(p.candidate.name)}" for p in ports if p.candidate]
        if ports:
            message = f"{side.title()} renamed: {listing(pairs)}. Callers using the old name fail."
            yield Hit([port.name for port in ports], message)


@rule(
    "contract.reordered",
    Severity.ERROR,
    why="Inputs or outputs changed places. Callers that go by position mix them up with no error.",
    fix="Restore the order, and put new ports last. `onnxdiff script BASE CANDIDATE` does.",
)
def reordered(facts: Facts) -> Hits:
    for side in _BOTH:
        message = (
            f"{side.title()}s changed position: {{}}. Callers that go by position mix them up."
        )
        yield from _hit(_changed(facts, (side,), Change.MOVED), message)


@rule(
    "contract.input-required",
    Severity.ERROR,
    why="The model needs an input that callers did not have to feed: a new one, or one that lost "
    "its default.",
    fix="Give the input a default value (an initializer of the same name), or update every caller.",
)
def input_required(facts: Facts) -> Hits:
    ports = _changed(facts, ("input",), Change.ADDED, Change.REQUIRED)
    needed = [port for port in ports if port.candidate and not port.candidate.is_optional]
    return _hit(needed, "Input now required: {}. Callers that do not feed it are rejected.")


@rule(
    "contract.dtype-changed",
    Severity.ERROR,
    why="An input or output has another type. Feeds of the old type are rejected, and results "
    "are misread.",
    fix="Convert to float16 with `keep_io_types=True`, or add Casts at the boundary. "
    + _SCRIPT_CASTS,
)
def dtype_changed(facts: Facts) -> Hits:
    message = "Type changed: {}. Callers feed or expect the old type."
    ports, fix = _broken(facts, _BOTH, Change.DTYPE), None
    sides = [port for diff in ports for port in (diff.base, diff.candidate) if port]
    if not all("(" not in port.dtype for port in sides):
        fix = "Keep the old type (skl2onnx has a `zipmap` option), or update every caller."
    elif not any(port.dtype == "FLOAT16" for port in sides):
        fix = "Add a Cast at the boundary, or update every caller. " + _SCRIPT_CASTS
    return (hit._replace(fix=fix) for hit in _hit(ports, message, lambda port: port.dtype))


@rule(
    "contract.rank-changed",
    Severity.ERROR,
    why="An input or output has another number of axes.",
    fix="Restore the shape with a Squeeze or Unsqueeze at the boundary, or update every caller.",
)
def rank_changed(facts: Facts) -> Hits:
    ports = _broken(facts, _BOTH, Change.RANK)
    return _hit(ports, "Rank changed: {}. Callers feed or expect the old shape.", _shape)


@rule(
    "contract.input-narrowed",
    Severity.ERROR,
    why="An input axis that was dynamic is fixed, or a fixed one has another size. Feeds that "
    "worked are rejected.",
    fix="Optimize without fixing input shapes. If every caller uses this size, waive the finding.",
)
def input_narrowed(facts: Facts) -> Hits:
    ports = _changed(facts, ("input",), Change.FROZEN, Change.RESIZED)
    return _hit(ports, "Input shape narrowed: {}. Any other size is rejected.", _shape)


@rule(
    "contract.output-resized",
    Severity.ERROR,
    why="An output axis of known size has another size.",
    fix="Find the step that changed the shape, or update every caller.",
)
def output_resized(facts: Facts) -> Hits:
    ports = _broken(facts, ("output",), Change.RESIZED)
    return _hit(ports, "Output size changed: {}. Callers expect the old size.", _shape)


@rule(
    "contract.output-redeclared",
    Severity.WARNING,
    why="An output's declared type or shape changed, and the base declares one that its graph does "
    "not produce. The optimizer has only corrected the declaration.",
    fix="Confirm that no caller sizes a buffer by the old declaration.",
)
def output_redeclared(facts: Facts) -> Hits:
    return _hit(_corrected(facts), "A stale declaration was corrected: {}.", lambda p: p.type_text)


@rule(
    "contract.shape-constrained",
    Severity.WARNING,
    why="The declaration promises less than it did: two axes share one symbol, an input "
    "has a rank, or an output is fixed on an axis that follows a dynamic input. Runtimes that "
    "plan memory from declared shapes enforce this.",
    fix="Restore the declared shapes, or confirm that every caller meets the constraint.",
)
def shape_constrained(facts: Facts) -> Hits:
    ports = _changed(facts, _BOTH, Change.TIED, Change.RANK_STATED)
    if not _changed(facts, ("input",), Change.FROZEN):
        ports += [p for p in _changed(facts, ("output",), Change.FROZEN) if p not in ports]
    return _hit(ports, "Declared shape is stricter: {}. Some runtimes enforce it.", _shape)


@rule(
    "contract.output-added",
    Severity.WARNING,
    why="There is a new output. Callers that fetch all outputs and unpack them get one too many.",
    fix="Remove it if it is left over from debugging, or confirm that callers fetch by name. "
    "`onnxdiff script BASE CANDIDATE` removes it, unless another output went missing.",
)
def output_added(facts: Facts) -> Hits:
    ports = _changed(facts, ("output",), Change.ADDED)
    return _hit(ports, "Output added: {}. Callers that unpack every output get one too many.")


@rule(
    "contract.override-lost",
    Severity.WARNING,
    why="An input with a default value became a constant or changed type. Only callers that "
    "override the default are hurt.",
    fix="Confirm that no caller feeds it, or keep it out of constant folding.",
)
def override_lost(facts: Facts) -> Hits:
    breaking = (Change.REMOVED, Change.DTYPE, Change.RANK, Change.FROZEN, Change.RESIZED)
    lost = [port.name for port in _changed(facts, ("overridable input",), *breaking)]
    lost += [note.name for note in facts.diff.weights.overrides_lost] if facts.diff.weights else []
    if lost:
        message = f"Default can no longer be overridden as before: {names(lost)}."
        yield Hit(lost, f"{message} Only callers that feed it are hurt.")


@rule(
    "contract.widened",
    Severity.INFO,
    why="An input accepts more than it did: an axis became dynamic, or it can be left out.",
    fix="Nothing to do.",
)
def widened(facts: Facts) -> Hits:
    ports = _changed(facts, ("input",), Change.WIDENED, Change.OPTIONAL)
    return _hit(ports, "Input accepts more than before: {}.")


@rule(
    "contract.axis-frozen",
    Severity.ERROR,
    why="An input axis is still declared dynamic, but a constant inside the graph now fixes it, or "
    "a fused node takes only a batch of one. Optimizers do this when they fold shapes at the size "
    "of a sample input.",
    fix="Optimize without sample input shapes, or declare the axis fixed and update every caller.",
)
def axis_frozen(facts: Facts) -> Hits:
    if lines := rewrites(facts, Status.FROZEN):
        message = f"A dynamic axis is frozen inside the graph: {lines[0].proof}."
        added = {node.op for node in lines[0].after} - facts.diff.base.needed_operators
        fused = sorted(op for op in added if not traits.of(op).keeps_sizes)
        fix = (
            f"Turn off the fusion into {names(fused)}, or waive this if no caller sends such sizes."
        )
        yield Hit(
            lines[0].tensors,
            f"{message} The cause is: {lines[0].label} at {names(lines[0].tensors[:1])}.",
            fix=fix if fused else None,
        )
