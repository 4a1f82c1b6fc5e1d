import msgspec
import pytest
from msgspec.structs import replace

from warmstart.snapshot.checkouts import Checkout, merged

OLD = Checkout("org/m", "main", "a" * 40, ("config.json",))
NEW = Checkout("org/m", "main", "b" * 40, ("model.bin",))


@pytest.mark.parametrize(
    "fault",
    [
        {"name": "../m"},
        {"name": "org/m/../../x"},
        {"commit": "../" + "a" * 37},
        {"commit": "a" * 40 + "\n"},
        {"revision": "../../x"},
        {"revision": ""},
        {"files": ["/etc/hosts"]},
        {"files_apart": ["a/../../b"]},
        {"absent": ["a\0b"]},
    ],
)
def test_what_could_lead_out_of_the_cache_is_not_read(fault):
    assert msgspec.json.decode(msgspec.json.encode(OLD), type=Checkout) == OLD
    with pytest.raises(msgspec.ValidationError):
        msgspec.json.decode(msgspec.json.encode(msgspec.to_builtins(OLD) | fault), type=Checkout)


def test_only_a_proof_changes_a_proven_commit():
    old, new = replace(OLD, proven=True), replace(NEW, proven=True)

    assert merged([OLD], [NEW]) == [NEW]
    assert merged([old], [NEW, replace(OLD, files=("more.json",))]) == [old]
    assert merged([old], [new]) == [new]


def test_the_files_of_one_commit_add_up():
    [both] = merged([OLD], [replace(NEW, commit=OLD.commit)])
    assert both.files == ("config.json", "model.bin")
