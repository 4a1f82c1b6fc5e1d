"""Reads command lines, as JSON, with the parser of `vllm serve`. See `lab/vllm_parser.py`."""

import argparse
import contextlib
import io
import json
import sys

from vllm.entrypoints.cli.serve import ServeSubcommand
from vllm.utils.argparse_utils import FlexibleArgumentParser

parser = FlexibleArgumentParser()
serve = ServeSubcommand().subparser_init(parser.add_subparsers())
given = {}


def note_words(action, words):
    """In place of checking and converting them."""
    given[action.dest] = words
    return argparse.SUPPRESS


def read(words):
    given.clear()
    with (
        contextlib.suppress(SystemExit, ValueError, OSError, IndexError),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        parser.parse_args(["serve", *words])
        return {"model": given.pop("model_tag", []) or given.get("model", []), "given": {**given}}
    return None


serve._get_values = note_words
options = {
    name: {"setting": action.dest, "takes": action.nargs}
    for name, action in serve._option_string_actions.items()
    if action.dest != "help"
}
print(json.dumps({"options": options, "read": [*map(read, json.load(sys.stdin))]}))
