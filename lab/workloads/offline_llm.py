"""Generate with `vllm.LLM`, as a batch script would. $DTYPE is not in warmstart's key."""

import json
import os

from vllm import LLM, SamplingParams

if __name__ == "__main__":
    llm = LLM(
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        dtype=os.environ.get("DTYPE", "auto"),
        max_model_len=256,
        max_num_batched_tokens=256,
        max_num_seqs=4,
    )
    [answer] = llm.generate("The capital of France is", SamplingParams(temperature=0, max_tokens=4))
    with open(os.environ["ANSWER"], "w") as file:
        json.dump(answer.outputs[0].text, file)
