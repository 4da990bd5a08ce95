"""Reading the usage objects of vendors, which differ in their names and in what a count covers."""

from typing import Any

from synth_ai.jsontext import finite, mapping

_MOST_TOKENS = 10**12
_XAI_TICKS_PER_USD = 10**10
# Names have no case and no underscores here, since SDKs respell what the wire says.
_WHOLE_INPUT = ("prompttokens", "prompttokencount", "promptevalcount")
_OUTPUT = ("completiontokens", "outputtokens", "candidatestokencount", "evalcount")
_CACHED_WITHIN = (
    *("prompttokensdetails.cachedtokens", "inputtokensdetails.cachedtokens", "cachedtokens"),
    *("promptcachehittokens", "cachedcontenttokencount", "inputtokendetails.cacheread"),
)
_REASONING = (
    *("completiontokensdetails.reasoningtokens", "outputtokensdetails.reasoningtokens"),
    *("reasoningtokens", "thoughtstokencount", "outputtokendetails.reasoning"),
)


class ReportedUsage:
    """None is unknown. Cached tokens are a part of the input, and reasoning of the output."""

    def __init__(self, reported: Any) -> None:
        self._fields: dict[str, Any] = {}
        for name, value in mapping(reported).items():
            self._fields[outer := _plain(name)] = value
            if isinstance(value, dict):
                self._fields |= {f"{outer}.{_plain(inner)}": part for inner, part in value.items()}
        self._total = self._count("totaltokens", "totaltokencount")
        self._completion = self._count(*_OUTPUT)
        self.cached_tokens = self._count(*_CACHED_WITHIN, "cachereadinputtokens")
        self.input_tokens = _as_count(self._input())
        self.output_tokens = _as_count(self._output())

    @property
    def reasoning_tokens(self) -> int:
        beyond_completion = (self.output_tokens or 0) - (self._completion or 0)
        outside = 0 if self._completion is None else beyond_completion
        return max(self._count(*_REASONING) or 0, outside)

    @property
    def cost_usd(self) -> float | None:
        cost = self._amount("cost", "costusd", "estimatedcost", "cost.totalcost")
        if self._fields.get("isbyok") is True:
            # With the user's own key, OpenRouter's `cost` is only its fee. Without, it is the
            # whole, although the upstream cost is given then too.
            upstream = self._amount("costdetails.upstreaminferencecost")
            return None if upstream is None else finite(upstream + (cost or 0))
        if cost is None and (ticks := self._amount("costinusdticks")) is not None:
            return ticks / _XAI_TICKS_PER_USD
        return cost

    def _input(self) -> int | None:
        tokens = self._count(*_WHOLE_INPUT, "inputtokens")
        if tokens is None:
            return None
        written = self._count("cachecreationinputtokens", "cachewriteinputtokens") or 0
        cache = (self.cached_tokens or 0) + written
        # Anthropic and Bedrock count the cache apart. Gateways before them may or may not, under
        # OpenAI's names, and then only the sums tell.
        is_apart = (
            self._count(*_WHOLE_INPUT, *_CACHED_WITHIN) is None
            or cache > tokens
            or self._total == tokens + cache + (self._completion or 0)
        )
        return tokens + cache * is_apart + (self._count("tooluseprompttokencount") or 0)

    def _output(self) -> int | None:
        """xAI and Gemini bill reasoning that their count of the completion leaves out."""
        completion = self._completion
        if self._total is not None and self.input_tokens is not None:
            rest = self._total - self.input_tokens
            return rest if rest > (completion or 0) else completion
        reasoning = self._count(*_REASONING) or 0
        if completion is not None and (reasoning > completion or self._count("thoughtstokencount")):
            return completion + reasoning
        return completion

    def _amount(self, *names: str) -> float | None:
        for name in names:
            if name in self._fields and (amount := _as_amount(self._fields[name])) is not None:
                return amount
        return None

    def _count(self, *names: str) -> int | None:
        for name in names:
            if name in self._fields:
                count = self._fields[name]
                is_plain = type(count) is int and 0 <= count <= _MOST_TOKENS
                return count if is_plain else _as_count(self._amount(*names))
        return None


def _plain(name: Any) -> str:
    return str(name).replace("_", "").lower()


def _as_amount(value: Any) -> float | None:
    amount = None if isinstance(value, bool) else finite(value)
    return amount if amount is not None and amount >= 0 else None


def _as_count(amount: float | None) -> int | None:
    return None if amount is None or amount > _MOST_TOKENS else int(amount)
