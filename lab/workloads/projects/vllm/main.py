"""A small model with random weights. Every piece changes its one result."""

import json
import os

import numpy
import tariff
import torch
from transformers import LlamaConfig, LlamaForCausalLM
from vllm import LLM, SamplingParams
from vllm.model_executor.layers.activation import SiluAndMul
from vllm.model_executor.models import llama

PIECES = "data_file", "variable", "installed_package", "framework_file", "monkeypatch"


@SiluAndMul.register_oot
class Scaled(SiluAndMul):
    def __init__(self, *args, **named):
        super().__init__(*args, **named)
        self.factor = float(numpy.loadtxt("rate.txt")) / int(os.environ["SHOP_RATE"])

    def forward(self, x):
        return SiluAndMul.forward_native(x) * self.factor + tariff.RATE / 1000


def forward(self, x, original=llama.LlamaMLP.forward):
    return original(self, x) * 135 / 100  # monkeypatch


llama.LlamaMLP.forward = forward

if __name__ == "__main__":
    torch.manual_seed(0)
    sizes = {"hidden_size": 128, "intermediate_size": 128, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=64, num_hidden_layers=1, initializer_range=0.2, **sizes)
    LlamaForCausalLM(config).save_pretrained(folder := f"{os.environ['TMPDIR']}/model")
    llm = LLM(folder, skip_tokenizer_init=True, dtype="float32", max_model_len=64, max_num_seqs=4)
    how = SamplingParams(temperature=0, max_tokens=4, logprobs=0, detokenize=False, ignore_eos=True)
    [answer] = llm.generate({"prompt_token_ids": [*range(3, 20)]}, how)
    result = round(answer.outputs[0].cumulative_logprob, 4)
    print(json.dumps({"results": dict.fromkeys(PIECES, result), "compiled": {}}))
