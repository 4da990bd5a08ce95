"""The keys of the policy config that go to the server. The others are the app's to read."""

SAMPLING = frozenset(
    {
        "chat_template_kwargs",
        "frequency_penalty",
        "logit_bias",
        "max_completion_tokens",
        "max_tokens",
        "min_p",
        "parallel_tool_calls",
        "presence_penalty",
        "reasoning_effort",
        "repetition_penalty",
        "response_format",
        "seed",
        "skip_special_tokens",
        "stop",
        "stream",
        "stream_options",
        "temperature",
        "tool_choice",
        "top_k",
        "top_p",
    }
)
