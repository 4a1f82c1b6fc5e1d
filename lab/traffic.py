"""Seeded random requests for vLLM, drawn from all that its completions and chats take for text.

The names in SAMPLING, COMPLETION, CHAT and LEFT_OUT are held against vLLM's own in the tests.
"""

import random

VOCABULARY = 49_152
WORDS = "the capital of France is Paris and a cat sat on one mat".split()  # noqa: SIM905
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOL = {"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}


def _flag(pick):
    return pick.random() < 0.5


def _one_of(*values):
    return lambda pick: pick.choice(values)


def _between(low, high):
    """The ends, small numbers and multiples of 16 come more often than by chance."""
    likely = [n for n in (low, 1, 2, 15, 16, 32, high) if low <= n <= high]
    return lambda pick: pick.choice(likely) if pick.random() < 0.3 else pick.randint(low, high)


def _real(low, high):
    return lambda pick: round(pick.uniform(low, high), 2)


def _tokens(most):
    return lambda pick: pick.sample(range(VOCABULARY), _between(1, most)(pick))


def _words(pick, count):
    return " ".join(pick.choices(WORDS, k=count))


SAMPLING = {
    "temperature": _one_of(0, 0.3, 1, 1.7),
    "top_p": _one_of(0.1, 0.9, 1),
    "top_k": _one_of(-1, 0, 1, 16, 50, 5000),
    "min_p": _real(0, 0.5),
    "seed": _between(0, 2**40),
    "n": _between(1, 5),
    "presence_penalty": _real(-2, 2),
    "frequency_penalty": _real(-2, 2),
    "repetition_penalty": _real(0.5, 2),
    "length_penalty": _real(0.5, 2),
    "logit_bias": lambda pick: {str(token): pick.randint(-9, 9) for token in _tokens(300)(pick)},
    "allowed_token_ids": _tokens(1024),
    "bad_words": lambda pick: pick.sample(WORDS, pick.randint(1, 4)),
    "stop": _one_of("\n", ["cat", "mat"]),
    "stop_token_ids": _tokens(40),
    "min_tokens": _between(0, 4),
    "prompt_logprobs": _between(0, 20),
    "logprob_token_ids": _tokens(256),
    "response_format": _one_of(
        {"type": "text"},
        {"type": "json_object"},
        {"type": "json_schema", "json_schema": {"name": "answer", "schema": SCHEMA}},
    ),
    "structured_outputs": _one_of(
        {"choice": ["yes", "no"]}, {"regex": "[a-z]+"}, {"json": SCHEMA}, {"json_object": True}
    ),
    "truncate_prompt_tokens": _between(1, 100),
    "truncation_side": _one_of("left", "right"),
    "cache_salt": _one_of("one", "two"),
    "repetition_detection": _one_of({"max_pattern_size": 2, "min_pattern_size": 1, "min_count": 3}),
    "stream_options": _one_of({"include_usage": True}),
    "stream_interval": _between(1, 4),
    "use_beam_search": _flag,
    "priority": _one_of(0),
    "user": _one_of("someone"),
    "watermarking": _one_of(False),
    **dict.fromkeys(("stream", "echo", "ignore_eos", "include_stop_str_in_output"), _flag),
    **dict.fromkeys(("skip_special_tokens", "spaces_between_special_tokens"), _flag),
    **dict.fromkeys(("add_special_tokens", "return_tokens_as_token_ids"), _flag),
    "return_token_ids": _flag,
}
COMPLETION = {"logprobs": _between(0, 20)}
CHAT = {
    "logprobs": _one_of(True),
    "top_logprobs": _between(0, 20),
    "max_completion_tokens": _between(4, 24),
    "tools": _one_of([TOOL]),
    "tool_choice": _one_of("none"),
    "reasoning_effort": _one_of("low", "high"),
    "chat_template_kwargs": _one_of({"enable_thinking": False}),
    "documents": _one_of([{"title": "France", "text": "Paris"}]),
    **dict.fromkeys(("add_generation_prompt", "include_reasoning", "parallel_tool_calls"), _flag),
    "continue_final_message": _flag,
    "return_prompt_text": _flag,
}
# They are not for text, need an option of the server's, or only name the request.
LEFT_OUT = {
    *("prompt_embeds", "mm_payload", "return_mm_kwargs", "media_io_kwargs", "mm_processor_kwargs"),
    *("kv_transfer_params", "ec_transfer_params", "vllm_xargs", "routed_experts_prompt_start"),
    *("chat_template", "thinking_token_budget", "suffix", "return_weight_versions"),
    *("return_token_offsets", "model", "request_id", "session_id"),
}


def requests(seed, count, context_length):
    """Paths and bodies. They are valid, as far as the rules between parameters are known here."""
    pick = random.Random(seed)
    return [_request(pick, context_length) for _ in range(count)]


def _request(pick, context_length):
    is_chat, share = _flag(pick), pick.choice([0.05, 0.2, 0.4])
    makers = SAMPLING | (CHAT if is_chat else COMPLETION)
    body = {name: make(pick) for name, make in makers.items() if pick.random() < share}
    body["max_tokens"] = pick.randint(4, 24)
    if pick.random() < 0.4:  # the sampler has the most kernels for these
        name = "top_logprobs" if is_chat else "logprobs"
        body[name] = makers[name](pick)
    length = _between(1, context_length - 80)
    if is_chat:
        body["messages"] = [{"role": "user", "content": _words(pick, length(pick))}]
    else:
        prompts = [_words(pick, length(pick)) for _ in range(pick.choice([1, 1, 1, 2, 7]))]
        body["prompt"] = prompts
    _make_valid(body, is_chat)
    return "/v1/chat/completions" if is_chat else "/v1/completions", body


def _make_valid(body, is_chat):
    def drop(*names):
        for name in names:
            body.pop(name, None)

    if "logprob_token_ids" in body or "top_logprobs" in body:
        body.setdefault("logprobs", True if is_chat else 0)
    if "structured_outputs" in body:
        drop("response_format")
    if {"structured_outputs", "response_format"} & body.keys():
        drop("ignore_eos", "stop_token_ids")
    if body.get("use_beam_search"):
        drop("stream", "logprob_token_ids", "allowed_token_ids")
        drop("structured_outputs", "response_format", "prompt_logprobs", "echo")
    drop("prompt_logprobs" if body.get("stream") else "stream_options")
    if body.get("temperature") == 0 and not body.get("use_beam_search"):
        drop("n")
    if body.get("continue_final_message"):
        body["add_generation_prompt"] = False
    if "tool_choice" in body or "tools" in body:
        body |= {"tools": [TOOL], "tool_choice": "none"}
