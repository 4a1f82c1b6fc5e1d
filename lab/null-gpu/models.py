"""Writes the configurations of four tiny models, with a real tokenizer and no weights."""

import json
import sys
from pathlib import Path

from huggingface_hub import snapshot_download

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
BASE = {
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "vocab_size": 49152,
    "max_position_embeddings": 2048,
    "dtype": "bfloat16",
}
DENSE = BASE | {"architectures": ["Qwen3ForCausalLM"], "model_type": "qwen3"}
MOE = BASE | {
    "architectures": ["Qwen3MoeForCausalLM"],
    "model_type": "qwen3_moe",
    "num_experts": 8,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 256,
}
FP8 = MOE | {
    "quantization_config": {
        "quant_method": "fp8",
        "activation_scheme": "dynamic",
        "fmt": "e4m3",
        "weight_block_size": [128, 128],
        "modules_to_not_convert": ["model.layers.0.mlp.gate", "model.layers.1.mlp.gate"],
    }
}
HYBRID = BASE | {
    "architectures": ["Qwen3_5ForCausalLM"],
    "model_type": "qwen3_5_text",
    "head_dim": 128,
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}

for name, config in {"dense": DENSE, "moe": MOE, "fp8": FP8, "hybrid": HYBRID}.items():
    folder = Path(sys.argv[1], name)
    snapshot_download(TOKENIZER, local_dir=folder, allow_patterns="tokenizer*.json")
    (folder / "config.json").write_text(json.dumps(config))
