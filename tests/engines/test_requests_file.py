import pytest

from warmstart.engines.requests_file import read_requests
from warmstart.errors import WarmstartError

LINES = [
    '{"prompt": "café\u2028"}',
    '{"messages": []}',
    '{"custom_id": "1", "method": "POST", "url": "/v1/score", "body": {"text_1": "a"}}',
]
EXPECTED = [
    ("/v1/completions", {"prompt": "café\u2028"}),
    ("/v1/chat/completions", {"messages": []}),
    ("/v1/score", {"text_1": "a"}),
]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("between", ["\n", "\r\n", "\r", " \n\n\t\n", "\n\ufeff"])
def test_a_file_as_people_save_it(tmp_path, encoding, between):
    (tmp_path / "r").write_bytes(between.join(LINES).encode(encoding))
    assert [(each.path, each.body) for each in read_requests(tmp_path / "r")] == EXPECTED


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (b'{"prompt": "a",', "not JSON"),
        (b"[" * 100_000, "not JSON"),
        (b'[{"prompt": "a"}]', "must be a JSON object"),
        (b'{"url": "/v1/completions", "body": "a"}', "must be a JSON object"),
        (b'{"text": "a"}', 'needs "messages"'),
        (b'{"url": "http://elsewhere/", "body": {}}', '"url" must be a path'),
        (b'{"url": "/a HTTP/1.1\\r\\nHost: b", "body": {}}', '"url" must be a path'),
        (b'{"method": "DELETE", "url": "/a", "body": {}}', "must be POST"),
        (b'{"prompt": "caf\xe9"}', "not UTF-8"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_a_bad_line_is_named_by_its_number(tmp_path, line, reason):
    (tmp_path / "r").write_bytes(b'{"prompt": "fine"}\n\n' + line)
    with pytest.raises(WarmstartError, match=f"line 3: .*{reason}"):
        read_requests(tmp_path / "r")
