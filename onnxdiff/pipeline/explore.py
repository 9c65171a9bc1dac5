"""What `inspect` and `script` do, from a source's name to a result that can be rendered."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from onnxdiff.errors import OnnxdiffError
from onnxdiff.pipeline.opening import Source, open_model, profile_of, read_model
from onnxdiff.sources.names import is_on_hub, is_revision, is_snapshot

if TYPE_CHECKING:
    from onnxdiff.inspection.model import Model
    from onnxdiff.inspection.profile import Profile
    from onnxdiff.inspection.queries.records import Answer, NodeInfo
    from onnxdiff.repair import ScriptPlan


class View(NamedTuple):
    answer: Profile | Answer
    custom_nodes: list[NodeInfo]
    files_read: list[Path]
    costed: Profile | None = None  # the answer with its cost


def profile_view(
    source: Source, with_custom_nodes: bool = False, costs: bool | Mapping[str, int] = False
) -> View:
    with open_model(source, hashes=True) as file:
        from onnxdiff.pipeline.snapshot import read_snapshot

        if is_snapshot(source):
            if costs is not False:
                raise OnnxdiffError(f"{file.label}: a snapshot holds no nodes to count the cost of")
            return View(read_snapshot(file), [], [file.path])
        profile = profile_of(model := read_model(file))
        view = View(profile, [], profile.files)
        if costs is not False:
            view = view._replace(costed=_with_cost(profile, model, {} if costs is True else costs))
        if with_custom_nodes:
            from onnxdiff.inspection.queries import custom_nodes

            view = view._replace(custom_nodes=custom_nodes(model))
        return view


def _with_cost(profile: Profile, model: Model, dims: Mapping[str, int]) -> Profile:
    from msgspec.structs import asdict

    from onnxdiff.evaluate.cost.counting import count
    from onnxdiff.rules.report import CostedProfile

    return CostedProfile(**asdict(profile), cost=count([model], dims)[0])


def query_view(source: str, query: Callable[[Model], Answer]) -> View:
    """Hashes nothing, so that only what the query needs is read."""
    with ExitStack() as stack:
        model = _whole_model(source, stack)
        return View(query(model), [], [model.source.path, *model.storage.external_paths.values()])


def script_plan(source: str, base: str | None = None) -> ScriptPlan:
    from onnxdiff.repair import plan_script

    if is_revision(source) or is_on_hub(source):
        raise OnnxdiffError(f"{source}: is not a file on disk, which a script needs to load")
    with ExitStack() as stack:
        return plan_script(_whole_model(source, stack), _whole_model(base, stack) if base else None)


def _whole_model(source: str, stack: ExitStack) -> Model:
    if is_snapshot(source):
        raise OnnxdiffError(f"{source}: a snapshot holds no nodes or tensors. Give the model.")
    return read_model(stack.enter_context(open_model(source)))
