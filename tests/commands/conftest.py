import json

import pytest

from cluster import WARMSTART


@pytest.fixture
def ask(cluster):
    """Runs a store command with `--json`, and returns what it printed."""

    def run(name, *words, status=0, **options):
        job = cluster.start([WARMSTART, name, "--json", *words], **options)
        return json.loads(job.finish(status).out)

    return run
