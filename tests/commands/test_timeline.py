import json

import pytest

from cluster import WARMSTART


@pytest.fixture
def draw(cluster):
    def draw(report, *options, encoding="utf-8"):
        text = report if isinstance(report, str) else json.dumps(report)
        (path := cluster.shared / "start.json").write_text(text, encoding)
        return cluster.start([WARMSTART, "timeline", path, *options], env={"COLUMNS": "50"})

    return draw


def report_of(*moments, **more):
    return {"timeline": [{"seconds": at, "event": event} for at, event in moments], **more}


def test_a_builder_and_its_waiter_show_where_their_time_went(cluster, toy, draw, go):
    builder = toy(HOLD=go).says("holding")
    waiter = toy().says("waiting")
    go.touch()
    reports = [each.finish().report for each in (builder, waiter)]

    built, waited = (json.loads(draw(each, "--json").finish().out) for each in reports)

    assert [each["name"] for each in built["phases"]] == [
        "warmstart",
        "imports",
        "code and warm-up",
    ]
    assert {each["name"] for each in built["spans"]} == {"compiling", "publishing"}
    assert {each["name"] for each in waited["spans"]} == {"waiting", "restoring"}
    [wait] = [each for each in waited["spans"] if each["name"] == "waiting"]
    assert wait["end"] - wait["start"] == pytest.approx(reports[1]["waited_seconds"], abs=0.5)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_drawing_ends_when_the_command_is_ready(cluster, draw, encoding):
    moments = (1, "started the command"), (5, "asked for a model"), (6, "passed the gate")
    spans = [("restoring", 1, 1.01), ("a\x1bb", 2, 4), ("a\x1bb", 5, 6), ("publishing", 11, 12)]
    spans = [dict(zip(("name", "start", "end"), each, strict=True)) for each in spans]
    report = report_of(*moments, (10, "ready"), (900, "ended"), spans=spans)

    job = draw(report, "--trace", trace := cluster.shared / "trace.json", encoding=encoding)

    assert job.finish().out.splitlines() == [
        "                              0             10.0 s",
        "warmstart              1.0 s  ██",
        "imports                4.0 s    ████████",
        "set-up and weights     1.0 s            ██",
        "code and warm-up       4.0 s              ████████",
        "",
        "restoring              0.0 s    █",
        "a\\x1bb                 3.0 s      ████  ██",
    ]
    events = json.loads(trace.read_text())["traceEvents"]
    slices = {each["name"]: (each["ts"], each["dur"]) for each in events if each["ph"] == "X"}
    assert (slices["imports"], slices["publishing"]) == ((1e6, 4e6), (11e6, 1e6))


def test_a_report_of_the_first_release_and_one_of_a_refusal(draw):
    passes = [(1, "started the command"), (2, "passed the gate"), (3, "asked for a model")]
    passes += [(4, "started the command"), (6, "passed the gate"), (7, "ended")]

    assert "imports              3.0 s" in draw(report_of(*passes)).finish().out
    assert "warmstart     0.1 s" in draw(report_of((0.1, "ended"))).finish().out


@pytest.mark.parametrize(
    "text",
    ["", "[]", "{}", '{"timeline": [{"seconds": NaN, "event": "ended"}]}', "[" * 10**5],
    ids=lambda text: text[:14],
)
def test_another_file_is_named(draw, text):
    assert "start.json is not a file that --report wrote" in draw(text).finish(125).err
