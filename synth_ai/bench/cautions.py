"""What a reader must know before trusting a bench run's figures."""

from collections.abc import Iterator, Sequence

from synth_ai.bench.design import Design
from synth_ai.bench.measures import ModelMeasures
from synth_ai.report.plain import count, one_line
from synth_ai.stats.moments import mean
from synth_ai.store.record import Run

_NAMES_LISTED = 6
_NOTICEABLE_MS = 10
_MANY_TOKENS_TO_A_CHUNK = 6  # More than speculative decoding gives.
_CACHE_ADVICE = (
    "TTFT and E2EL are lower than new prompts would see. Turn it off with "
    "--no-enable-prefix-caching (vLLM), or --set policy_config.extra_body.cache_prompt=false "
    "(llama-server)."
)


def cautions(run: Run, models: Sequence[ModelMeasures]) -> list[str]:
    design, found = Design.of(run), []
    for model in models:
        prefix = f"{one_line(model.overall.model, 60)}: " if len(models) > 1 else ""
        found += [prefix + text for text in (*_of_answers(model), *_of_timings(model))]
    if small := small_clusters(design):
        found.append(small)
    if (now := run.terms.concurrency) != design.concurrency:
        found.append(
            f"The run began at a concurrency of {design.concurrency} and went on at {now}, so "
            "its timings mix the two."
        )
    if run.terms.max_per_minute:
        found.append("Requests were paced by max_per_minute, which limits throughput and load.")
    return found


def small_clusters(design: Design) -> str | None:
    small = [name for name, size in design.cluster_sizes.items() if size < design.concurrency]
    if not small:
        return None
    return (
        f"Too few questions to reach a concurrency of {design.concurrency} in {_clusters(small)}, "
        f"whose timings are therefore of a lighter load. The smallest has {min(design.sizes)}."
    )


def _of_answers(model: ModelMeasures) -> Iterator[str]:
    if cut := [c for c in model.clusters if any(run.truncated_frac for run in c.runs)]:
        total = round(sum((r.truncated_frac or 0) * r.num_prompts for c in cut for r in c.runs))
        yield (
            f"{total:,} of {model.overall.scored:,} replies were truncated, in "
            f"{_clusters([c.cluster for c in cut])}. Accuracy and output length may be "
            "understated; raise --max-tokens or the server's context."
        )
    if timeouts := model.overall.grading_timeouts:
        yield (
            f"Grading ran out of time on {count(timeouts, 'answer')}, counted as wrong. The "
            "files mark them with `grading_timed_out`."
        )


def _of_timings(model: ModelMeasures) -> Iterator[str]:
    overall = model.overall
    if overall.cached_tokens:
        share = f"{overall.cached_frac:.0%} of" if overall.cached_frac else "some of"
        yield f"The server took {share} the prompts' tokens from its prompt cache. {_CACHE_ADVICE}"
    elif overall.cached_tokens is None and (drop := _ttft_drop(model)):
        yield (
            f"TTFT fell from {drop[0]:.0f} ms in the first run to {drop[1]:.0f} ms. That is a cold "
            f"start (see --warmup) or a prompt cache, with which {_CACHE_ADVICE}"
        )
    yield from _of_tpot(model)
    if resumed := [c.cluster for c in model.clusters if c.resumed_runs]:
        yield f"Throughput is unknown in {_clusters(resumed)}, where a run was resumed midway."


def _of_tpot(model: ModelMeasures) -> Iterator[str]:
    overall = model.overall
    if overall.hidden_replies:
        yield (
            f"{overall.hidden_replies:,} of {overall.scored:,} replies had tokens that were not "
            "streamed, such as hidden reasoning. TPOT leaves them out, so the time that they took "
            "is in TTFT and E2EL, and TPOT times the output tokens is not a reply's time."
        )
    if unknown := [c.cluster for c in model.clusters if c.scored and c.tpot_ms.mean is None]:
        yield (
            f"TPOT is unknown in {_clusters(unknown)}. It needs streamed replies of more than "
            "one token, and the server's count of the tokens that it streamed (`usage`)."
        )
    elif missing := overall.replies_without_tpot:
        yield (
            f"TPOT rests on {overall.scored - missing:,} of {overall.scored:,} replies. The "
            "others streamed at most one token, or an unknown number."
        )
    if overall.tpot_ms.p50 == 0:
        yield (
            "Most replies arrived all at once, so TTFT is too high and TPOT too low. The server, "
            "or a proxy before it, may be buffering the stream."
        )
    elif (overall.tokens_per_chunk or 0) >= _MANY_TOKENS_TO_A_CHUNK:
        yield (
            f"The server counted {overall.tokens_per_chunk:.0f} tokens for each chunk that it "
            "sent. If it sends them in batches, or hides some without saying so, TPOT is too low."
        )


def _ttft_drop(model: ModelMeasures) -> tuple[float, float] | None:
    """For servers that cache prompts and do not say so."""
    times = [run.ttft_ms for run in model.overall.runs if run.ttft_ms is not None]
    if len(times) < 2 or model.overall.pending:
        return None
    first, later = times[0], mean(times[1:])
    return (first, later) if first > max(2 * later, later + _NOTICEABLE_MS) else None


def _clusters(names: Sequence[str | None]) -> str:
    listed = ", ".join(one_line(str(name), 40) for name in names[:_NAMES_LISTED])
    more = f" and {len(names) - _NAMES_LISTED:,} more" if len(names) > _NAMES_LISTED else ""
    return f"cluster{'s' * (len(names) > 1)} {listed}{more}"
