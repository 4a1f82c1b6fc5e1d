import io
import json
import shutil
import subprocess
import tarfile

import pytest

from cluster import WARMSTART
from warmstart.snapshot.signing import Signer, read_signer, read_trusted
from warmstart.snapshot.stored import Snapshots
from warmstart.store import open_store


@pytest.fixture
def key(cluster):
    """Makes a key, and returns the options that sign with it and that trust it."""

    def make(name="ours"):
        path = cluster.shared / name
        subprocess.run([WARMSTART, "keygen", path], check=True, capture_output=True)
        return f"--sign={path}", f"--trust={path}.pub"

    return make


def whose(job):
    return job.result["code"]["main"].split()[0]


def test_a_signed_snapshot_serves_those_who_trust_it_and_those_who_trust_anything(key, toy):
    (sign, trust), (_, other) = key(), key("other")
    toy(sign, MARK="signed").finish()

    assert whose(toy(trust)) == whose(toy(other, trust)) == whose(toy()) == "signed"
    assert whose(toy(other, MARK="own")) == "own"


def test_an_unsigned_snapshot_is_not_unpacked_and_not_removed(cluster, key, toy):
    toy(MARK="unsigned").finish()
    before = cluster.snapshots()

    reader = toy(key()[1], MARK="own")

    assert whose(reader) == "own"
    assert "it is not signed" in reader.err
    assert (reader.report["restored"], cluster.snapshots()) == ([], before)


def test_an_altered_snapshot_is_refused_though_all_its_hashes_are_right(cluster, key, toy):
    _, trust = key()
    toy(MARK="altered").finish()
    [path] = cluster.snapshots()
    snapshots = Snapshots(open_store(str(cluster.store)), path.parent.name)
    download = snapshots.open(snapshots.list()[0])
    real = read_signer(cluster.shared / "ours")
    with (cluster.shared / "body").open("w+b") as body:
        body.writelines(list(download.verified_bytes())[1:])
        snapshots.add(download.manifest, body, Signer(real.public, lambda _: real.sign(b"another")))
    path.unlink()

    reader = toy(trust, MARK="own")

    assert whose(reader) == "own"
    assert "its signature is not valid" in reader.err


def test_a_snapshot_signed_for_another_cache_key_is_refused(cluster, key, toy):
    sign, trust = key()
    toy(sign, "--key=gpu=a", MARK="a").finish()
    [signed] = cluster.snapshots()
    shutil.copytree(
        signed.parent, signed.parent.with_name(toy("--read-only").finish().report["key"])
    )

    reader = toy(trust, MARK="own")

    assert whose(reader) == "own"
    assert "another key" in reader.err


def test_a_signer_never_signs_what_it_did_not_trust(cluster, key, toy):
    (sign, trust), host = key(), cluster.host()
    toy(MARK="unsigned").finish()
    toy(on=host).finish()

    assert whose(toy(sign, on=host, MARK="signed")) == "signed"
    assert whose(toy(trust)) == "signed"


def test_a_later_unsigned_generation_leaves_the_signed_one_in_place(key, toy):
    sign, trust = key()
    toy(sign, MARK="signed").finish()
    toy(KERNELS="main later").finish()

    assert toy(trust, KERNELS="main later").result["compiled"] == ["later"]


def test_runs_under_different_trust_never_share_a_live_workspace(cluster, key, toy, go):
    (sign, trust), host = key(), cluster.host()
    toy(sign, MARK="signed").finish()
    toy(trust, on=host, HOLD_END=go).says("holding")

    assert whose(toy(trust, on=host)) == "signed"
    assert whose(toy("--no-borrow", on=host, MARK="apart")) == "apart"


def test_compile_signs_its_proof(key, prepare, toy):
    sign, trust = key()
    assert "--trust needs --sign" in prepare(trust).finish(125).err
    prepare(sign).finish()

    assert toy("--error-on-compile", trust).result["compiled"] == []


def test_a_world_writable_store_is_a_warning_unless_a_key_is_trusted(cluster, key, toy):
    cluster.store.mkdir()
    cluster.store.chmod(0o1777)

    assert f"anyone can write to {cluster.store}" in toy().finish().err
    assert "anyone can write" not in toy(key()[1]).finish().err


@pytest.mark.needs("zstd", "openssl")
def test_keys_and_signatures_are_openssls(cluster, toy):
    def openssl(line):
        subprocess.run(["openssl", *line.split()], cwd=cluster.shared, check=True)

    openssl("genpkey -algorithm ed25519 -out private.pem")
    openssl("pkey -in private.pem -pubout -out public.pem")
    toy("--sign", cluster.shared / "private.pem").finish()

    content = subprocess.check_output(["zstd", "-dc", *cluster.snapshots()])
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        for name in ("manifest.json", "manifest.sig"):
            (cluster.shared / name).write_bytes(archive.extractfile(name).read())
    openssl(
        "pkeyutl -verify -pubin -inkey public.pem -rawin -in manifest.json -sigfile manifest.sig"
    )
    signer = json.loads((cluster.shared / "manifest.json").read_text())["signer"]
    assert read_trusted([cluster.shared / "public.pem"]) == {signer}


def test_keygen_keeps_a_key_private_and_never_overwrites_it(cluster, key):
    key(), key("second")
    private = cluster.shared / "ours"
    before = private.read_bytes()

    cluster.start([WARMSTART, "keygen", private]).finish(125)

    assert (private.read_bytes(), private.stat().st_mode & 0o777) == (before, 0o600)
    both = "".join(path.read_text() for path in cluster.shared.glob("*.pub"))
    (cluster.shared / "both").write_text(both, encoding="utf-8-sig", newline="\r\n")
    assert len(read_trusted([cluster.shared / "both"])) == 2
