"""An ONNX-GraphSurgeon script. Text from a model reaches it only through `repr`."""

from onnxdiff.inspection.ports import Port
from onnxdiff.repair import ScriptPlan
from onnxdiff.repair.records import Repair, Unrepaired
from onnxdiff.reporter.templating import environment


def render(plan: ScriptPlan) -> str:
    templates = environment(autoescape=False)
    templates.filters.update(literal=repr, shape=_shape, declaration=_declaration, change=_change)
    ports = plan.repair or plan.profile
    return templates.get_template("script.py.jinja").render(
        path=str(plan.path),
        updated=plan.updated.name,
        external_files=[file.location for file in plan.profile.external_files],
        inputs=ports.inputs,
        outputs=ports.outputs,
        example=next((port.name for port in ports.inputs + ports.outputs), "name"),
        care=plan.precautions,
        repair=plan.repair,
        nothing=Repair(ports.inputs, ports.outputs),
    )


def _shape(port: Port) -> str:
    return repr(None if port.shape is None else list(port.shape))


def _declaration(port: Port) -> str:
    dtype = repr(port.dtype) if "opaque" in port.dtype else port.dtype  # which a model names
    return f"{dtype} {'of any rank' if port.shape is None else _shape(port)}"


def _change(item: Unrepaired) -> str:
    def side(value: Port | int | None) -> str:
        if not isinstance(value, Port):
            return str(value or "absent")
        return ("" if value.name == item.subject else f"{value.name!r} ") + _declaration(value)

    return f"{side(item.before)} -> {side(item.after)}"
