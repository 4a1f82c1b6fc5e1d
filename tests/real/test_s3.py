import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import servers
from cluster import WARMSTART, WORKLOADS, free_port
from warmstart.store import open_store
from warmstart.store.interface import CHUNK, StoreError


@pytest.fixture
def here(cluster, bucket, only_variables):
    """Opens the cluster's store in this process, with any other variables."""

    def open_it(**variables):
        only_variables(cluster.env | variables)
        return open_store(cluster.env["WARMSTART_STORE"])

    return open_it


def without_keys(cluster):
    cluster.env = {
        n: v for n, v in cluster.env.items() if not n.startswith("AWS_")
    } | servers.SEALED


def test_three_cold_hosts_compile_once_and_a_hit_takes_four_requests(cluster, s3, bucket, toy):
    jobs = [toy(SECONDS=2) for _ in range(3)]
    assert sorted(job.result["compiled"] for job in jobs) == [[], [], ["main"]]

    with servers.proxy(s3.port) as proxy:
        cluster.env["AWS_ENDPOINT_URL"] = proxy.endpoint
        fresh = toy()
        assert fresh.result["compiled"] == []
    assert len(proxy.seen) == fresh.report["store_requests"] == 4


@pytest.mark.long
def test_three_cold_hosts_with_real_torch(cluster, bucket, framework):
    command = framework("vllm") / "python", WORKLOADS / "compile_model.py"
    jobs = [cluster.run(*command) for _ in range(3)]
    assert sorted(job.result["graphs_compiled"] for job in jobs) == [0, 0, 1]


def test_read_only_credentials_give_a_warm_start(cluster, s3, bucket, toy):
    toy().finish()
    cluster.env |= s3.reader(bucket)

    warm, stale = toy(), toy(KERNELS="main new")

    assert (warm.result["compiled"], warm.report["warnings"]) == ([], [])
    assert stale.result["compiled"] == ["new"]
    assert stale.report["warnings"] == [
        f"cannot write to s3://{bucket}/cache (403 AccessDenied); using this host's copy"
    ]


def test_a_profile_gives_credentials_and_the_endpoint(cluster, s3, bucket, toy):
    toy().finish()
    without_keys(cluster)
    (config := cluster.shared / "config").write_text(
        f"[profile lab]\nendpoint_url = {s3.endpoint}\nregion = us-east-1\n"
        f"aws_access_key_id = {servers.KEY}\naws_secret_access_key = {servers.SECRET}\n"
    )
    cluster.env |= {"AWS_CONFIG_FILE": str(config), "AWS_PROFILE": "lab"}

    assert toy().result["compiled"] == []
    cluster.env["AWS_PROFILE"] = "mistyped"
    assert "(mistyped) could not be found" in toy().finish().err


def test_web_identity(cluster, s3, bucket, toy):
    toy().finish()
    key, secret, token = s3.reader(bucket).values()

    class TokenService(BaseHTTPRequestHandler):
        def do_POST(self):
            request = self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200 if b"WebIdentityToken=the-pods-token" in request else 403)
            self.end_headers()
            self.wfile.write(
                f"""<R><AssumeRoleWithWebIdentityResult><Credentials>
                <AccessKeyId>{key}</AccessKeyId><SecretAccessKey>{secret}</SecretAccessKey>
                <SessionToken>{token}</SessionToken><Expiration>2099-01-01T00:00:00Z</Expiration>
                </Credentials></AssumeRoleWithWebIdentityResult></R>""".encode()
            )

    without_keys(cluster)
    (cluster.shared / "token").write_text("the-pods-token")
    with HTTPServer(("127.0.0.1", 0), TokenService) as service:
        threading.Thread(target=service.serve_forever, daemon=True).start()
        cluster.env |= {
            "AWS_WEB_IDENTITY_TOKEN_FILE": str(cluster.shared / "token"),
            "AWS_ROLE_ARN": "arn:aws:iam::000000000000:role/reader",
            "AWS_ENDPOINT_URL_STS": f"http://127.0.0.1:{service.server_port}",
            "AWS_ENDPOINT_URL_S3": s3.endpoint,
            "AWS_DEFAULT_REGION": "us-east-1",
        }
        assert toy().result["compiled"] == []
        service.shutdown()


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}"}, "connection refused"),
        ({"AWS_SECRET_ACCESS_KEY": "a-wrong-secret"}, "403 SignatureDoesNotMatch"),
        ({"WARMSTART_STORE": "s3://no-such-bucket"}, "404 NoSuchBucket"),
        ({"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, "no AWS credentials"),
    ],
    ids=["down", "wrong key", "no bucket", "no key"],
)
def test_run_degrades_in_one_line_and_the_others_fail(cluster, bucket, toy, change, reason):
    cluster.env |= change

    job = toy()

    assert job.result["compiled"] == ["main"]
    [warning] = job.report["warnings"]
    assert reason in warning
    assert not any(each in job.err + json.dumps(job.report) for each in ("-secret", servers.KEY))
    for words in (["compile", "true"], ["pull", "true"], ["verify"]):
        assert reason in cluster.start([WARMSTART, *words]).finish(125).err


def test_with_a_hung_server_a_host_starts_from_its_own_copy(cluster, framework, toy):
    framework("minio")
    with servers.minio() as server:
        cluster.env |= server.env | {"WARMSTART_STORE": f"s3://{server.bucket()}"}
        host = cluster.host()
        toy(on=host).finish()
        server.process.send_signal(signal.SIGSTOP)

        old, fresh = toy("--error-on-compile", on=host), toy()

        assert (old.result["compiled"], fresh.result["compiled"]) == ([], ["main"])
    assert old.err.endswith("in 10 s; using this host's copy\n")
    assert fresh.report["warnings"][0].endswith("in 10 s; compiling locally")


def test_errors_and_lost_replies_are_retried(cluster, s3, bucket, toy):
    tries = {}

    def fault(request):
        identity = request.requestline, request.body
        tries[identity] = tries.get(identity, 0) + 1
        return {1: 503, 2: "lose"}.get(tries[identity])

    with servers.proxy(s3.port, fault) as proxy:
        cluster.env["AWS_ENDPOINT_URL"] = proxy.endpoint
        builder = toy().finish()
        assert (builder.report["warnings"], toy().result["compiled"]) == ([], [])


def test_a_failed_multipart_upload_is_aborted(s3, bucket, here):
    with servers.proxy(s3.port, lambda r: 403 if "partNumber=" in r.path else None) as proxy:
        store = here(AWS_ENDPOINT_URL=proxy.endpoint)
        with pytest.raises(StoreError, match="403"):
            store.put("big", [bytes(CHUNK)] * 20)

    assert any("uploadId=" in line for line in proxy.seen)
    assert (
        s3.client.list_multipart_uploads(Bucket=bucket, Prefix="cache/big").get("Uploads", []) == []
    )


def test_a_listing_has_all_its_pages(here):
    store = here()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda i: store.put(f"many/{i}", [b""]), range(1010)))
    assert len(store.list("many")) == 1010


def test_a_snapshot_crosses_an_air_gap(cluster, s3, bucket, toy):
    toy(MARK="original").finish()
    stores = cluster.env["WARMSTART_STORE"], cluster.shared / "disk", f"s3://{s3.bucket()}"

    for pair in (stores[:2], stores[1:]):
        cluster.start([WARMSTART, "copy", *pair]).finish()

    assert toy("--store", stores[2]).result["code"] == {"main": "original code"}
