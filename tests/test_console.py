import io
import sys

import pytest

from warmstart import console


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(("stream", "drawn"), [(Terminal, True), (io.StringIO, False)])
def test_a_long_transfer_gets_a_bar_only_on_a_terminal(monkeypatch, stream, drawn):
    monkeypatch.setattr(sys, "stderr", stream())
    monkeypatch.setattr(console, "BAR_AFTER", 0)
    monkeypatch.setenv("TERM", "xterm")

    with console.progress("restoring", 2_000_000) as advance:
        advance(1_000_000)

    assert ("1.0/2.0 MB" in sys.stderr.getvalue()) == drawn


def test_text_from_elsewhere_stays_on_one_line(capsys):
    console.say("host\n\x1b[2J\udcff")
    assert capsys.readouterr().err == "warmstart: host\\n\\x1b[2J\\udcff\n"
