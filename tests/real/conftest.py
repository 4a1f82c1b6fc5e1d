import json
import sys

import pytest

from cluster import WARMSTART


@pytest.fixture
def examine(cluster, prepare, toy):
    """What `doctor` finds amiss with the store. If it approves, `compile` must keep its word."""

    def run(host=cluster.host):
        doctor = cluster.start([WARMSTART, "doctor", "--json", sys.executable], on=host())
        if doctor.process.wait() == 0:
            prepare(on=host()).finish().says("proven")
            assert toy("--error-on-compile", on=host()).result["compiled"] == []
        return {
            each["check"].removeprefix("store: "): each["status"]
            for each in json.loads(doctor.out)
            if each["check"].startswith("store: ")
            if each["status"] != "ok" and each["check"] != "store: speed"
        }

    return run
