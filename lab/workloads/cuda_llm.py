"""Generate with `vllm.LLM` on the stand-in GPU, from the model in that folder."""

import sys

from vllm import LLM, SamplingParams

if __name__ == "__main__":
    limits = {"max_model_len": 256, "max_num_seqs": 4, "max_num_batched_tokens": 1024}
    llm = LLM(sys.argv[1], load_format="dummy", kv_cache_memory_bytes=100_000_000, **limits)
    [answer] = llm.generate("The capital of France is", SamplingParams(max_tokens=4, logprobs=0))
    print("tokens:", len(answer.outputs[0].token_ids))
