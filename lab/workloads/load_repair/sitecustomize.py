"""The probe's repair of vLLM's artifact loading on the CPU, and nothing else, to measure alone."""

import sys


class Repair:
    def find_spec(self, name, *_):
        if name == "vllm.compilation.decorators":
            compiler = sys.modules["torch"].compiler
            original = compiler.load_compiled_function

            def load(*args, **kwargs):
                loaded = original(*args, **kwargs)
                loaded._artifacts.compiled_fn.finalize_loading = lambda config: None
                return loaded

            compiler.load_compiled_function = load


sys.meta_path.insert(0, Repair())
