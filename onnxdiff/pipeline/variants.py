"""Compares one base with several candidates."""

import gc
from pathlib import PurePath

from onnxdiff.errors import OnnxdiffError
from onnxdiff.pipeline import lineup
from onnxdiff.pipeline.lineup import Candidates
from onnxdiff.pipeline.opening import Source, open_model
from onnxdiff.pipeline.pair import against
from onnxdiff.pipeline.plan import Plan
from onnxdiff.rules import engine, variants
from onnxdiff.rules.report import Finding, Report, Variant, VariantsReport
from onnxdiff.rules.rule import Hit
from onnxdiff.sources.file import ChangedError
from onnxdiff.sources.names import label_of, printable


def compare_variants(base: Source, candidates: Candidates, plan: Plan) -> VariantsReport:
    chosen = lineup.of(base, candidates)
    plan.require_one_pair(len(chosen.sources))
    reports, failures = _compare_each(base, chosen.sources, plan)
    policy, rows = plan.policy, []
    own: list[Finding] = []
    by_model = {report.candidate.path: report.findings for report in reports.values()}
    for name, source in chosen.sources.items():
        if name in reports:
            rows.append(variants.row(name, reports[name]))
        else:
            hit = Hit([name], f"Not compared: {failures[name].removesuffix('.')}.")
            cause = engine.finding(variants.NOT_COMPARED, hit, policy, label_of(source))
            rows.append(Variant(name=name, verdict=None, cause=cause))
            own.append(cause)
            by_model[label_of(source)] = [cause]
    if chosen.left_out:
        hit = variants.left_out([*map(printable, chosen.left_out)])
        own.append(engine.finding(variants.LEFT_OUT, hit, policy, ""))
    own += engine.idle_waivers(policy, by_model, reports.values())
    return VariantsReport(
        verdict=engine.verdict([*own, *(f for r in reports.values() for f in r.findings)]),
        policy=policy.path,
        base=label_of(base),
        candidate=chosen.folder,
        findings=engine.ordered(own),
        models=reports,
        baseline=variants.baseline(PurePath(label_of(base)).name, list(reports.values())),
        variants=rows,
        smallest=variants.smallest(rows),
        fastest=variants.fastest(rows),
        arguments=chosen.arguments,
    )


def _compare_each(
    base: Source, sources: dict[str, Source], plan: Plan
) -> tuple[dict[str, Report], dict[str, str]]:
    """The reports, and why the others have none. What stops them all is no row, but an error."""
    reports, failures, turn = {}, {}, ""

    def progress(task: str, done: int, total: int) -> None:
        plan.progress(f"{turn}: {task}", done, total)

    with (
        open_model(base, plan.hashes) as base_file,
        against(base_file, plan._replace(progress=progress), len(sources) > 1) as compare,
    ):
        for number, (name, source) in enumerate(sources.items(), 1):
            turn = f"Candidate {number} of {len(sources)}"
            try:
                with open_model(source, plan.hashes) as file:
                    reports[name] = compare(file)
            except ChangedError:
                raise
            except OnnxdiffError as error:
                failures[name] = str(error)
            base_file.require_unchanged()
            gc.collect()  # or memory would grow with the number of candidates
    if not reports:
        raise OnnxdiffError(next(iter(failures.values())))
    return reports, failures
