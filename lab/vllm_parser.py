"""Holds warmstart's reading of `vllm serve` against vLLM's own parser.

    .venv/bin/python lab/vllm_parser.py FOLDER

FOLDER is searched for command lines in Markdown and YAML, as in a clone of vllm-project/recipes.
"""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import null_gpu
from cluster import WORKLOADS, environment
from warmstart.engines import vllm, vllm_options


def ask_vllm(lines):
    """Its options; and for each line the values that it read, or None if it refuses the line."""
    argv = [environment("gpu") / "python", WORKLOADS / "parse_options.py"]
    env = null_gpu.variables() | {"HF_HUB_OFFLINE": "1", "VLLM_LOGGING_LEVEL": "ERROR"}
    out = subprocess.check_output(argv, input=json.dumps(lines), env=env, text=True)
    return json.loads(out.splitlines()[-1])


def differences(words, read, options):
    """How ours differs from what vLLM has `read`. `options` has the setting that each name sets."""
    ours = vllm_options.parse(words, vllm.KNOWN)
    if ours.pop("--model", []) != read["model"]:
        yield f"the model is {read['model']}"
    for name, values in ours.items():
        if "." in name:  # vLLM gathers the fields of an option into one value
            continue
        longer = [each for each in options if each.startswith(name)]
        if not longer:
            yield f"{name} is no option"
            continue
        setting = options[name if name in options else longer[0]]["setting"]
        if name not in options and any(each in vllm.KNOWN for each in longer):
            yield f"{name} is short for {longer[0]}"
        if values != read["given"].get(setting) and f"{name}." not in " ".join(ours):
            yield f"{name} has {read['given'].get(setting)}, and not {values}"


def command_lines(folder):
    for file in sorted(Path(folder).rglob("*")):
        if file.suffix in (".md", ".yaml", ".yml"):
            text = re.sub(r"\\\s*\n", " ", file.read_text())
            for line in re.findall(r"vllm serve (.+)", text):
                try:
                    yield shlex.split(re.split(r"`| [&|>]| 2>", line)[0], comments=True)
                except ValueError:  # a quotation that goes on in the next line
                    continue


def main():
    lines = [list(words) for words in dict.fromkeys(map(tuple, command_lines(sys.argv[1])))]
    answer = ask_vllm(lines)
    taken = [(words, read) for words, read in zip(lines, answer["read"], strict=True) if read]
    faults = [(words, [*differences(words, read, answer["options"])]) for words, read in taken]
    for words, found in faults:
        if found:
            print(shlex.join(words), *found, sep="\n  ")
    count = sum(bool(found) for _, found in faults)
    print(f"{len(lines)} lines; vLLM takes {len(taken)}; of those {count} are read otherwise")
    return bool(count)


if __name__ == "__main__":
    sys.exit(main())
