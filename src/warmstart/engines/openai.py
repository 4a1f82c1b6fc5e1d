"""Warm-up for an OpenAI-compatible server: one request for each path through its sampler."""

from typing import Any

from warmstart.engines.requests_file import WarmupRequest

# Long enough for chunked prefill and the long-context kernels, and still seconds on a GPU.
_LONGEST_PROMPT = 16_384
_SCHEMA = {
    "type": "object",
    "properties": {"capital": {"enum": ["Paris", "Rome"]}},
    "required": ["capital"],
    "additionalProperties": False,
}


def built_in(context_length: int, owner: object = None) -> list[WarmupRequest]:
    """`owner` is what the server calls itself in its list of models."""
    question = "The capital of France is"
    chat = [{"role": "user", "content": question}]
    structured = {"type": "json_schema", "json_schema": {"name": "answer", "schema": _SCHEMA}}
    penalties = {"presence_penalty": 0.5, "frequency_penalty": 0.5}
    long_prompt = " a" * max(1, min(context_length - 16, _LONGEST_PROMPT))  # a token each

    def completion(name: str, **body: Any) -> WarmupRequest:
        return WarmupRequest(name, "/v1/completions", {"prompt": question, "max_tokens": 4, **body})

    # SGLang's sampler compiles a function for a seed and one for this penalty, each once for a lone
    # request and once for a batch. It has a kernel of its own for min-p.
    compiled = {"temperature": 0.8, "seed": 1, "repetition_penalty": 1.1}
    extensions = [
        completion("with a repetition penalty", **compiled),
        completion("a seeded batch with that penalty", prompt=[question] * 4, **compiled),
        completion("sampled with min-p", temperature=0.8, min_p=0.1),
    ]
    return [
        completion("greedy", temperature=0),
        completion("sampled", temperature=0.8),
        completion("sampled with top-p", temperature=0.8, top_p=0.9),
        completion("sampled with top-k", temperature=0.8, top_k=20),
        completion(
            "seeded, with penalties", temperature=0.8, top_p=0.9, top_k=20, seed=1, **penalties
        ),
        completion("logprobs", temperature=0.8, logprobs=3),
        completion("logprobs of the prompt", temperature=0, logprobs=1, echo=True),
        WarmupRequest("chat", "/v1/chat/completions", {"messages": chat, "max_tokens": 4}),
        completion("structured output", response_format=structured, max_tokens=16),
        completion("a long prompt", prompt=long_prompt, temperature=0),
        completion(
            "a batch", prompt=[question * n for n in (1, 2, 3, 4)] * 2, top_p=0.9, logprobs=1
        ),
        *(extensions if owner == "sglang" else ()),
    ]


# For a server that takes none of the above.
EMBEDDINGS = WarmupRequest(
    "embeddings", "/v1/embeddings", {"input": ["Paris", "The capital of France"]}
)
