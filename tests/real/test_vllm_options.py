"""Our reading of a command line, against that of vLLM's own parser."""

import shlex

from vllm_parser import ask_vllm, differences
from warmstart.engines import vllm, vllm_options

# The shapes that vLLM's recipes use. `lab/vllm_parser.py` takes the recipes themselves.
LINES = """
org/m -tp 8 --enable-expert-parallel --tool-call-parser glm45 --enable-auto-tool-choice
--trust-remote-code org/m --tensor-parallel 4 --gpu-memory-util 0.9 --max_model_len 32k
--port 8001 --no-enable-prefix-caching --async-scheduling org/m
--model org/m -dp 8 -dpl 4 --headless --data-parallel-address 10.0.0.1 -O3
org/m -cc.cudagraph_mode=PIECEWISE --speculative-config.num_speculative_tokens 1 --seed -1
org/m --limit-mm-per-prompt '{"image": 0}' --cudagraph-capture-sizes 1 2 4 --kv-cache-dtype=fp8
org/m --served_model_name a b -n2 -r 1
-qfp8 org/m
--enable-lora --disable-lora -q fp8 org/m --api-key one two
"""


def test_it_is_the_same_for_each_option_and_for_lines_as_users_write_them(framework):
    framework("gpu")
    lines = [shlex.split(line) for line in LINES.strip().splitlines()]
    answer = ask_vllm(lines)
    options = answer["options"]

    for words, read in zip(lines, answer["read"], strict=True):
        assert [*differences(words, read, options)] == [], words
    for name, option in options.items():
        if name not in ("--model", "--config"):
            values = {0: [], "+": ["a", "b", "org/m"]}.get(option["takes"], ["a"])
            ours = vllm_options.parse([name, *values[:2], "org/m"], vllm.KNOWN)
            assert ours.pop("--model", None) == (None if option["takes"] == "+" else ["org/m"]), (
                name
            )
            [(spelled, taken)] = ours.items()
            assert (options[spelled]["setting"], taken) == (option["setting"], values), name
