import logging

import pytest

from warmstart.probe.compilers.vllm import misses as vllm_misses


@pytest.fixture(autouse=True)
def fresh(monkeypatch):
    monkeypatch.setattr(vllm_misses, "_inputs", {})


def test_the_inputs_that_moved_are_named_against_the_nearest_artifact(tmp_path):
    for key, dtype, length in [("far", "half", 99), ("near", "half", 256)]:
        vllm_misses.note("Model.", {"dtype": dtype, "length": length, "hub_token": "hunter2"})
        vllm_misses.record(f"{tmp_path}/{key}/rank_0_0")
    vllm_misses.note("Model.", {"dtype": "float32"})

    assert (
        vllm_misses.moved_inputs(f"{tmp_path}/new/rank_0_0/model") == "Model.dtype half → float32"
    )
    assert vllm_misses.moved_inputs(f"{tmp_path}/new/rank_1_0/model") is None
    assert not any("hunter2" in path.read_text() for path in tmp_path.rglob("*.json"))


def test_the_reason_for_a_failed_load_is_heard_and_still_logged(caplog):
    with vllm_misses.load_errors() as reasons:
        logging.getLogger("vllm.compilation.decorators").warning(
            "Compiling model again due to a load failure from %s, reason: %s", "/a", "It changed."
        )

    assert reasons == ["It changed."]
    assert "It changed." in caplog.text
