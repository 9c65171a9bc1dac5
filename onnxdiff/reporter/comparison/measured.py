"""What a run measured of the outputs, in words and tables."""

from collections.abc import Iterator

from onnxdiff.reporter import figures
from onnxdiff.reporter.comparison import speed
from onnxdiff.reporter.document import Details, Document, Grid, Paragraph, Section, State
from onnxdiff.reporter.figures import Figure, number
from onnxdiff.reporter.grids import cut, more, pruned
from onnxdiff.runtime.records import (
    InputKind,
    Language,
    Measure,
    Outcome,
    OutputDiff,
    RunResult,
    Symptom,
)
from onnxdiff.words import code, names, plural

_NAMED_SYMPTOMS = set(Symptom) - {Symptom.ERROR, Symptom.TOP1}  # these have a figure of their own


def clause(run: RunResult) -> str:
    """For the headline. The figure is left out if something else, like an overflow, decides."""
    measure, value = quality(run) or (Measure.RELATIVE_ERROR, "")
    is_reason = run.within_tolerance or any(o.outcome is not Outcome.WITHIN for o in run.outputs)
    is_told = is_reason and measure is not Measure.RELATIVE_ERROR
    timed = speed.clause(run.performance) if run.performance else ""
    return outcome(run) + f" ({measure} {value})" * is_told + f", {timed}" * bool(timed)


def outcome(run: RunResult) -> str:
    if run.base_failure or run.candidate_failure:
        return f"{'base' if run.base_failure else 'candidate'} did not run"
    if not run.outputs:
        return "outputs not measured"
    worst = max((output.outcome for output in run.outputs), key=lambda outcome: outcome.rank)
    if {o.symptom for o in run.outputs if o.outcome is worst} == {Symptom.UNCALIBRATED}:
        return "outputs need real data"
    if worst is not Outcome.WITHIN or run.within_tolerance:
        return "outputs wrong" if worst is Outcome.BROKEN else f"outputs {worst}"
    if overflow := run.float16_overflow:
        return (
            "float16 overflow not ruled out" if overflow.failure else "outputs overflow in float16"
        )
    for trial in run.trials:
        if not trial.is_excused:
            return f"{'not tried' if trial.failure else 'outputs differ'} with {trial.condition}"
    return f"{plural(len(run.unmeasured), 'output')} not measured"


def figure(measure: Measure, value: float | None) -> Figure:
    if value is None or not measure.is_agreement:
        return number(value, ".2g")
    return figures.share(value) if measure is Measure.TOP1_AGREEMENT else figures.cosine(value)


def quality(run: RunResult | None) -> tuple[Measure, Figure] | None:
    """The figure of the worst output, if it has one."""
    if (output := run.deciding if run else None) and output.value is not None:
        return output.measure, figure(output.measure, output.value)
    return None


def _worst_first(run: RunResult) -> list[OutputDiff]:
    def rank(output: OutputDiff) -> tuple[bool, int, float, float]:
        is_judged = output.measure is not Measure.EFFECT
        return is_judged, output.outcome.rank, output.strain, output.relative_error or 0

    return sorted(run.outputs, key=rank, reverse=True)


def conditions(run: RunResult) -> str:
    where = f"onnxruntime {run.onnxruntime}, {run.provider.removesuffix('ExecutionProvider')}"
    if failure := run.base_failure or run.candidate_failure:
        return f"{outcome(run)} on {where}: {failure}"
    feeds = plural(run.feeds, "synthetic feed" if run.synthetic_inputs else "real feed")
    is_text = run.input_kind is InputKind.OWN_TEXT
    unmeasured = f"; not measured: {names(run.unmeasured)}" if run.unmeasured else ""
    return f"{f'{run.input_kind}, scored' if is_text else feeds} on {where}{unmeasured}"


def outputs(run: RunResult, most: int, wide: bool = False) -> Grid:
    """Distances mislead where another measure judges, so there they need `wide`."""

    def row(output: OutputDiff) -> list[str]:
        def beside(measure: Measure, value: float | None) -> str:
            return figure(measure, None if measure is output.measure else value)

        symptom = f" ({output.symptom})" if output.symptom in _NAMED_SYMPTOMS else ""
        value, interval = figure(output.measure, output.value), output.interval or ()
        distances = [
            beside(Measure.RELATIVE_ERROR, output.relative_error),
            number(output.max_error, ".2g"),
            beside(Measure.COSINE, output.cosine),
            number(output.noise or None, ".2g"),
        ]
        has_distances = wide or output.measure is Measure.RELATIVE_ERROR
        return [
            code(output.name) + f" ({len(output.members):,})" * bool(output.members),
            State(output.outcome + symptom, output.outcome),
            output.measure if value or output.members else "",
            value,
            " to ".join(figure(output.measure, end) for end in interval),
            _level(output) if value else "",
            number(output.count if value else None, ","),
            beside(Measure.TOP1_AGREEMENT, output.top1_agreement),
            figure(Measure.TOP1_AGREEMENT, output.neighbours_kept),
            *(distances if has_distances else [""] * len(distances)),
        ]

    shown, rest = cut(_worst_first(run), most)
    counted = "Tokens" if run.language else "Count"
    columns = ["Output", "Result", "Measure", "Value", "95% interval", "Tolerance", counted]
    columns += ["Top-1", "Neighbours kept", "Relative error", "Max error", "Cosine", "Base's noise"]
    return pruned(Grid(columns, list(map(row, shown)), 3, more(len(rest), columns)))


def _level(output: OutputDiff) -> str:
    if not output.levels:
        return ""
    level = output.levels.passes
    text = f"{level * 100:g}%" if output.measure is Measure.TOP1_AGREEMENT else f"{level:g}"
    return Figure(f"{'from' if output.measure.is_agreement else 'up to'} {text}", level)


def details(run: RunResult, most: int) -> Iterator[Section]:
    """What bears out the table of outputs."""
    if run.language:
        yield _language(run.language)
    sampled = [output for output in _worst_first(run) if output.worst_samples]
    if sampled and sampled[0].outcome is not Outcome.WITHIN:
        yield _samples(sampled, most)


def _language(language: Language) -> Section:
    parts = []
    if perplexity := language.perplexity:
        parts.append("perplexity {:,.1f} -> {:,.1f}".format(*perplexity))
        parts[-1] += f" ({figures.growth(*perplexity)})"
    if language.prefill_kl is not None and language.cached_kl is not None:
        prefill, cached = (number(kl, ".2g") for kl in (language.prefill_kl, language.cached_kl))
        parts.append(f"KL divergence {prefill} in a prefill and {cached} in cached steps")
    if parting := language.first_parting_token:
        parts.append(f"greedy text parts at token {parting:,} of {language.greedy_tokens:,}")
    elif language.greedy_tokens:
        parts.append(f"greedy text is the same for {plural(language.greedy_tokens, 'token')}")
    blocks: Document = []
    if language.continuations:
        texts: Document = [Grid(["Base", "Candidate"], [[*map(code, language.continuations)]])]
        if language.prompt:
            texts.insert(0, Paragraph(f"How each goes on from {code(language.prompt)}:"))
        blocks = texts if parting else [Details("Continuations", texts)]
    return Section("Text", "; ".join(parts) or "a causal language model", blocks)


def _samples(sampled: list[OutputDiff], most: int) -> Section:
    scores = [(output, sample) for output in sampled for sample in output.worst_samples]
    shown, rest = cut(scores, most)
    rows = [
        [code(sample.name), code(output.name), output.measure, figure(output.measure, sample.value)]
        for output, sample in shown
    ]
    columns = ["Sample", "Output", "Measure", "Value"]
    grid = Grid(columns, rows, 3, more(len(rest), columns))
    gist = names(sample.name for sample in sampled[0].worst_samples)
    return Section("Samples", "the worst first", [grid], folded=True, gist=gist)


def drift(run: RunResult) -> str:
    first = f"; the first to diverge is {code(run.first_divergence or '')}"
    return f"{plural(len(run.layers), 'activation')} measured{first * bool(run.first_divergence)}"


def layers(run: RunResult, most: int) -> Grid:
    shown, rest = cut(sorted(run.layers, key=lambda layer: layer.blame, reverse=True), most)
    rows = [
        [
            code(x.node or x.tensor),
            code(x.op),
            *map(number, (x.output_error, x.added_error, x.relative_error)),
        ]
        for x in shown
    ]
    columns = ["Node", "Operator", "Output error from it", "Error added", "Relative error"]
    aliases, unlisted = [x.tensor for x in shown], [x.node or x.tensor for x in rest]
    return pruned(Grid(columns, rows, 2, more(len(rest), columns), aliases, unlisted))
