"""Tells what the value of a variable or an option is: a likely secret, plainly none, or unknown.

No list of names can know every secret. So a value is shown or stored only if it is plainly none,
and the files of a snapshot are searched for those that are likely.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator

REDACTED = "REDACTED"

# All three go by the last word of a name, so `TOKEN_FILE` is no secret.
_is_secret_word = re.compile(
    r"(?:\w*(?:secret|password|passwd|passphrase|passcode|credential|apikey|accesskey|privatekey)"
    r"|creds?|login|auth|authorization|bearer|cookie|jwt|otp|pin|psk|pw|signature|sig|sas|dsn|webhook)s?"
).fullmatch
# These also name columns, words of a vocabulary and passes of a compiler.
_is_doubtful_word = re.compile(r"\w*tokens?|keys?|pass|pwd|p").fullmatch
# The values of these choose among what a framework offers.
_is_public_word = re.compile(
    r"""(?:module|model|tokenizer|revision|device|dtype|precision|quantization|backend|impl|format
    |mode|method|parser|strategy|runner|optimizer|scheduler|level|size|len|op|arch|version|platform
    |cc|cxx|pretrained|llm)s?""",
    re.VERBOSE,
).fullmatch
# The values of these are no passwords, but they are the user's own business.
_is_private_word = re.compile(
    r"""(?:dir|directory|folder|path|file|root|home|config|output|checkpoint|dataset|split|name
    |template|type|policy|task|list|plugin|host|addr|address|endpoint|(?:c|cxx|cpp|ld)?flag
    |algo|algorithm|env|variant|experiment|preset|stage|backbone|encoder|activation|loss|kernel
    |benchmark|lang|language)s?""",
    re.VERBOSE,
).fullmatch
_KINDS_OF_KEY = {"api", "access", "secret", "private", "account", "auth", "license", "master"}

# `input_ids`, `attention.mask`, `<|endoftext|>`, `[PAD]`.
_is_a_name = re.compile(
    r"[a-z]{1,15}(?:[_.][a-z]{1,15}[0-9]{0,2}|[_.][0-9]{1,3})*|<.+>|\[\w+\]"
).fullmatch
_is_scalar = re.compile(
    # A number of six digits or more may be a code, unless it is round.
    r"[-+]?(?:[0-9]{1,5}(?:000)*|[0-9]{0,5}\.[0-9]{1,9})(?:e[-+]?[0-9]+|[kmgb]{1,2})?"
    r"|true|false|on|off|yes|no|none|null|auto|''|",
    re.IGNORECASE,
).fullmatch
_is_path = re.compile(r"(?:\.{0,2}|~)(?:/[\w.@-]{1,23})+/?", re.ASCII).fullmatch
_is_one_word = re.compile(r"[\w./:+-]+").fullmatch
is_file_name = re.compile(
    r"[^=:\s]+\.(?:py|pyz|sh|ipynb|jsonl?|ya?ml|toml|txt|csv|parquet|pt|safetensors)"
).fullmatch

_is_relative_file = re.compile(r"[\w.-]+(?:/[\w.-]+)*(?:/|/[\w.-]+\.[a-z]{1,12})").fullmatch
# A longer word with one dash may have a value attached, as in `-pPASSWORD`.
is_option = re.compile(r"--[\w.+-]*|-(?:[A-Za-oq-z][A-Za-z]{0,2}[0-9]?|pp?)").fullmatch
# `scott/Tiger2027`, `root:hunter2`, a key in base 64, or a sentence.
_may_be_login = re.compile(
    r"[@:\s]|/(?=[a-z0-9]*[A-Z])(?=[A-Z0-9]*[a-z])[A-Za-z0-9]{8,}(?:/|$)"
).search

_credentials = re.compile(
    r"""://[^/\s:@]*:([^/\s]+)@ | ://([^/\s:@]+)@  # in a URL
    | (?<![^\s'"=])[\w.-]{0,64}:([^/\s:@]{1,200})@(?!sha256:)  # or in an address with no scheme
    | \b(?:bearer|basic)\s+(\S+) | \b((?:hf_|sk-|ghp_|glpat-|xox[a-z]-)[a-z0-9-]{16,})""",
    re.IGNORECASE | re.VERBOSE,
).findall
# In JSON, code, a query string or a connection string; and an option in a shell command.
_settings = re.compile(
    r"""(?<![\w.-])(?= ([\w.-]+) ["']? \s* [:=] \s* ["']? ([^\s"',;&}]{1,200})
    | (-[\w-]+) \s+ ["']? ([^\s"'-][^\s"']{0,200}) )""",
    re.VERBOSE,
).findall
# A longer value is a program or a template, and a place for a secret to hide.
_LONGEST_SHOWN = 300


def may_be_secret(name: str, value: str) -> bool:
    return any(secrets_in(name, value))


def holds_secret(name: str, value: object) -> bool:
    """Of what code has read: a variable's value, or with no name the items of a dict."""
    items = value if type(value) is tuple and not name else [(name, value)]
    pairs = (each for each in items if type(each) is tuple and len(each) == 2)
    return any(type(n) is type(text) is str and may_be_secret(n, text) for n, text in pairs)


def secrets_in(name: str, value: str) -> Iterator[str]:
    """The value, if its name says that it is a secret; and the parts of it that say so."""
    if _names_secret(name, value):
        yield value
    yield from ("".join(groups) for groups in _credentials(value))
    yield from (text for inner, text in _within(value) if _names_secret(inner, text))


def without_secrets(name: str, value: str) -> str:
    """For a value that is to be hashed, since anyone can test guesses against a hash."""
    for secret in sorted(filter(None, secrets_in(name, value)), key=len, reverse=True):
        value = value.replace(secret, REDACTED)
    return value


def may_store(name: str, value: str) -> bool:
    """Others read a store. So this is true only of numbers, switches and known options."""
    if not may_show(name, value):
        return False
    if value.lstrip("'").startswith(("{", "[")):
        return _holds_for_all(may_store, name, json.loads(value.strip("'")))
    is_known = _is_public_word(_words(name)[-1]) and _is_one_word(value)
    return _is_number_or_switch(name, value) or bool(is_known)


def may_show(name: str, value: str) -> bool:
    """On the user's own terminal: numbers, switches, file names and the values of usual options."""
    if len(value) > _LONGEST_SHOWN or may_be_secret(name, value):
        return False
    if re.search(r"://\S*\?|https?://[^/]+/.", value):
        return False
    if value.lstrip("'").startswith(("{", "[")):
        try:
            return _holds_for_all(may_show, name, json.loads(value.strip("'")))
        except ValueError:
            return False
    inner = _within(value) if "=" in value else []
    return all(_is_plain(*each) for each in [(name, value), *inner])


def may_hash(name: str, value: str) -> bool:
    """Whether a value whose meaning is not known is plainly no password. Anyone who can read a hash
    can test guesses against it.
    """
    is_file = bool(_is_path(value) or is_file_name(value) or _is_relative_file(value))
    if may_be_secret(name, value) or not (is_file or may_show(name, value)):
        return False
    words = _words(name)
    if not is_file and (words[-1] in ("pass", "pwd") or any(map(_is_secret_word, words))):
        return False  # so also a short number
    is_sure = is_file or value.startswith(("{", "[")) or may_store(name, value)
    return is_sure or not (_may_be_login(value) or value.isdecimal())


def may_hold_password(arguments: list[str]) -> bool:
    """Whether any of a program's arguments is neither an option's name nor plainly harmless."""
    for before, word in zip(["", *arguments], arguments):
        name, _, value = word.partition("=") if "=" in word else (before, "", word)
        is_name = is_option(value) and not may_be_secret(name, value)
        if not (is_name or may_hash(name, value)):
            return True
    return False


def _is_plain(name: str, value: str) -> bool:
    if _is_number_or_switch(name, value) or is_file_name(value) or _is_path(value):
        return True
    return bool(_is_public_word(last := _words(name)[-1]) or _is_private_word(last))


def _is_number_or_switch(name: str, value: str) -> bool:
    return all(map(_is_scalar, re.split("[ ,;x]", value))) or _is_count(name, value)


def _holds_for_all(test: Callable[[str, str], bool], name: str, value: object) -> bool:
    if isinstance(value, dict):
        return all(_holds_for_all(test, *item) for item in value.items())
    if isinstance(value, list):
        return all(_holds_for_all(test, name, each) for each in value)
    return test(name, str(value))


def _within(value: str) -> list[tuple[str, str]]:
    return [(found[0] + found[2], found[1] + found[3]) for found in _settings(value)]


def _names_secret(name: str, value: str) -> bool:
    *before, last = _words(name)
    if _is_secret_word(last) or (last in ("key", "keys") and _KINDS_OF_KEY & {*before}):
        return True
    is_folder = last == "pwd" and value.startswith("/")
    return bool(_is_doubtful_word(last)) and not (
        _is_number_or_switch(name, value) or is_folder or _is_a_name(value)
    )


def _is_count(name: str, value: str) -> bool:
    return name.lower().endswith("tokens") and value.isdecimal()


def _words(name: str) -> list[str]:
    """`--hf-token`, `HF_TOKEN`, `hfToken` and `hf.token2` all have the same."""
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name.rpartition(":")[2])
    return [word.lower() for word in words] or [""]
