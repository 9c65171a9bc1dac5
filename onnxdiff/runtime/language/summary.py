"""What a reader wants to know of two language models, beyond one figure."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from math import exp

import numpy as np

from onnxdiff.inspection.dtypes import Array
from onnxdiff.runtime.accuracy.tally import Tally
from onnxdiff.runtime.baseline import Baseline
from onnxdiff.runtime.language import writing
from onnxdiff.runtime.language.fitting import Logits
from onnxdiff.runtime.language.passages import OwnText
from onnxdiff.runtime.pair import Pair
from onnxdiff.runtime.process.requests import Step
from onnxdiff.runtime.records import Language

_GREEDY_TOKENS = 16
_FAITHFUL = 0.005  # a divergence this small in cached steps too: a prefill then chooses as they do
_MOST_SURPRISAL = 700  # the largest that a float can raise e to


def summarize(text: OwnText, baseline: Baseline, pair: Pair, logits: Tally) -> Language:
    language = Language(
        prefill_kl=logits.prefill.value if logits.prefill.count else None,
        cached_kl=logits.cached.value if logits.cached.count else None,
    )
    old, new, count = logits.surprisal.tolist()
    if count and not logits.is_spoiled:
        before, after = (exp(min(total / count, _MOST_SURPRISAL)) for total in (old, new))
        language.perplexity = before, after
    prompt = text.prompt()
    if not logits.reshaped and pair.bridge.carries(text.decoder.steps(prompt)[0]):
        _write_greedily(language, text, prompt, baseline, pair)
    return language


def _write_greedily(
    language: Language, text: OwnText, prompt: Array, baseline: Baseline, pair: Pair
) -> None:
    name = pair.bridge.outputs[text.decoder.logits]

    def candidate_logits(step: Step) -> Array:
        logits: Array = pair.candidate.take(pair.bridge.step(step), [name])[name]
        return logits

    def written(logits: Logits, start: Array) -> Array:
        missing = prompt.shape[1] + _GREEDY_TOKENS - start.shape[1]
        return writing.continued(text.decoder, logits, start, missing)

    base_text = partial(baseline.once, "greedy text", partial(written, text.base_logits, prompt))
    is_faithful = max(language.prefill_kl or 0, language.cached_kl or 0) < _FAITHFUL
    with ThreadPoolExecutor(1) as pool:  # both write at once, unless the base's text is a shortcut
        own, decode, start = pool.submit(base_text), text.decoding(), prompt
        if is_faithful:
            start = writing.agreed(text.decoder, candidate_logits, own.result(), prompt.shape[1])
        new = written(candidate_logits, start)[0, -_GREEDY_TOKENS:]
        old = own.result()[0, -_GREEDY_TOKENS:]
    parted = np.flatnonzero(old != new)
    language.greedy_tokens = _GREEDY_TOKENS
    language.first_parting_token = int(parted[0]) + 1 if parted.size else None
    if decode:
        language.prompt = decode(prompt[0].tolist())
        language.continuations = decode(old.tolist()), decode(new.tolist())
