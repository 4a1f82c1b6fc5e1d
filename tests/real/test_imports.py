"""What is kept of the real frameworks' imports gives what stock works out."""

import shutil
import zlib

import pytest

from cluster import WORKLOADS

ENTRY_HEAD = 141  # bytes; see docs/design.md
SCAN = """
import json, sys
openers = []
def note(event, _):
    if event == "open":
        openers.append(sys._getframe(1).f_code.co_name)
sys.addaudithook(note)
import transformers
names = {
    name: [module, sorted(transformers._object_missing_backend.get(name, ()))]
    for name, module in transformers._class_to_module.items()
}
print(json.dumps({"names": names, "parsed": openers.count("create_import_structure_from_path")}))
"""


@pytest.fixture(params=["vllm", pytest.param("old-vllm", marks=pytest.mark.long)])
def python(request, framework):
    return framework(request.param) / "python"


def test_transformers_has_the_same_names_and_sees_an_edit(cluster, python):
    installed = next(python.parents[1].glob("lib/*/site-packages/transformers"))
    copy = shutil.copytree(installed, cluster.shared / "site-packages/transformers")
    cluster.env["PYTHONPATH"] = str(copy.parent)
    stock = cluster.start([python, "-c", SCAN]).result

    ours = [cluster.run(python, "-c", SCAN).result for _ in range(4)]

    assert [each["names"] for each in ours] == [stock["names"]] * 4
    assert min(each["parsed"] for each in ours) < stock["parsed"] / 10
    off = cluster.run("--without=transformers-scan", python, "-c", SCAN)
    assert off.result == stock

    file = copy / "models/bert/configuration_bert.py"
    file.write_text(file.read_text().replace('__all__ = ["BertConfig"', '__all__ = ["BertEdited"'))
    assert "BertEdited" in cluster.run(python, "-c", SCAN).result["names"]


def test_the_sources_that_torch_hashes_are_in_the_footprint(cluster, framework):
    cluster.run(framework("newest") / "python", WORKLOADS / "compilers.py", "inductor").finish()

    [entry] = [file for file in cluster.store.glob("v1/entries/**/*") if file.is_file()]
    assert b'/torch/nn/modules/"' in zlib.decompress(entry.read_bytes()[ENTRY_HEAD:])
