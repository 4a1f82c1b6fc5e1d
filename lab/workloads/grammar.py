"""Use outlines' cache as any program does, and print whether the work was done here."""

import importlib.metadata
import json
import os

import outlines.caching

computed = []
if importlib.metadata.version("outlines").startswith("0."):
    import outlines.fsm.fsm

    class Tokenizer:
        eos_token, eos_token_id, special_tokens = "$", 0, {"$"}
        vocabulary = {"$": 0, "a": 1, "1": 2, "12": 3}  # noqa: RUF012

        def convert_token_to_string(self, token):
            return token

    build = outlines.fsm.fsm.create_fsm_index_tokenizer
    outlines.fsm.fsm.create_fsm_index_tokenizer = lambda *a: computed.append(1) or build(*a)
    allowed = outlines.fsm.fsm.RegexFSM("[0-9]+", Tokenizer()).allowed_token_ids(0)
else:
    import outlines_core

    def index(pattern):
        computed.append(1)
        vocabulary = outlines_core.Vocabulary(0, {"a": [1], "1": [2], "12": [3]})
        return outlines_core.Index(pattern, vocabulary)

    # This version caches no function of its own, so one poses as such unless $OWN is set.
    index.__module__ = __name__ if "OWN" in os.environ else "outlines.grammars"
    index = outlines.caching.cache()(index)
    allowed = outlines_core.Guide(index("[0-9]+")).get_tokens()

print(json.dumps({"computed": len(computed), "allowed": sorted(allowed)}))
