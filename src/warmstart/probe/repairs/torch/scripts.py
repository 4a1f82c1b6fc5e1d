"""Each cached graph (torch 2.13, 2.14) embeds a script that sets every TORCH variable."""

from __future__ import annotations

import re

from ...hooks import Call, Kind, hook
from ...secrets import may_show

_SETTING = re.compile(r"^os\.environ\['([^']*)'\] = '([^']*)'\n", re.MULTILINE)


@hook(Kind.REPAIR, "torch._dynamo.debug_utils", "generate_env_vars_string(stable_output) -> str")
def _omit_secrets(call: Call) -> str:
    return _SETTING.sub(lambda found: found[0] if may_show(found[1], found[2]) else "", call())
