"""Where requests would go. None is sent: both sides only sign a URL, with dummy keys."""

import itertools
import subprocess
import sys
from datetime import timedelta
from urllib.parse import parse_qs, urlsplit

import botocore.session
import obstore
import pytest

import servers
from warmstart.store import open_store
from warmstart.store.interface import StoreError
from warmstart.store.objects import Objects

KEYS = {"AWS_ACCESS_KEY_ID": servers.KEY, "AWS_SECRET_ACCESS_KEY": servers.SECRET}
FILE_KEYS = f"aws_access_key_id = {servers.KEY}\naws_secret_access_key = {servers.SECRET}\n"
OWN, OTHER = "https://s3.example.invalid", "https://other.example.invalid:9000"
VIRTUAL, PATH = (f"s3 =\n  addressing_style = {style}\n" for style in ("virtual", "path"))
SERVICES = f"services = own\n[services own]\ns3 =\n  endpoint_url = {OTHER}\n"
PARIS = {"AWS_DEFAULT_REGION": "eu-west-3"}
CASES = {
    "the file's endpoint": (f"endpoint_url = {OWN}\n", PARIS),
    "the file's region": ("region = eu-west-3\n", {"AWS_ENDPOINT_URL": OWN}),
    "variables first": (f"region = r\nendpoint_url = {OTHER}\n", PARIS | {"AWS_ENDPOINT_URL": OWN}),
    "the service's section": (f"endpoint_url = {OWN}\n{SERVICES}", PARIS),
    "a named profile": (
        f"endpoint_url = {OTHER}\n[profile p]\nendpoint_url = {OWN}\n{FILE_KEYS}",
        PARIS | {"AWS_PROFILE": "p"},
    ),
    "virtual": (f"endpoint_url = {OTHER}\n{VIRTUAL}", PARIS),
    "virtual, by variable": (VIRTUAL, PARIS | {"AWS_ENDPOINT_URL_S3": OWN}),
    "virtual, at an address": (VIRTUAL, PARIS | {"AWS_ENDPOINT_URL": "http://127.0.0.1:1"}),
    "virtual, at Amazon": (VIRTUAL, PARIS),
    "path, at Amazon": (PATH, PARIS),
    "ignored endpoint": (
        f"ignore_configured_endpoint_urls = true\n{PATH}",
        PARIS | {"AWS_ENDPOINT_URL_S3": OWN},
    ),
    "FIPS": ("region = us-gov-west-1\nuse_fips_endpoint = true\n", {}),
    "FIPS, dual-stack": (
        "region = us-east-2\n",
        {"AWS_USE_FIPS_ENDPOINT": "true", "AWS_USE_DUALSTACK_ENDPOINT": "True"},
    ),
    "dual-stack": ("s3 =\n  use_dualstack_endpoint = true\n", PARIS),
    "China": ("region = cn-north-1\n", {}),
}


@pytest.fixture
def configure(tmp_path, only_variables):
    def write(profile, variables):
        (tmp_path / "config").write_text(f"[default]\n{profile}")
        given = servers.SEALED | {"AWS_CONFIG_FILE": str(tmp_path / "config")} | variables
        only_variables(given)
        return given

    return write


def destination(url):
    parts = urlsplit(url)
    key, _, region, *_ = parse_qs(parts.query)["X-Amz-Credential"][0].split("/")
    return parts.scheme, parts.netloc, parts.path, key, region


def by_botocore(bucket):
    """As it would send a request. Its own presigning goes by other rules."""

    class Built(Exception):
        pass

    def stop(request, **_):
        raise Built(request)

    client = botocore.session.Session().create_client("s3")
    client.meta.events.register("before-send", stop)
    with pytest.raises(Built) as raised:
        client.get_object(Bucket=bucket, Key="a")
    request = raised.value.args[0]
    credential = request.headers["Authorization"].decode().split("=")[1].partition(",")[0]
    return destination(f"{request.url}?X-Amz-Credential={credential}")


@pytest.mark.parametrize(
    ("case", "bucket", "keys"),
    [
        *itertools.product(CASES, ["bucket"], ["variables"]),
        *itertools.product(["the file's endpoint", "the file's region"], ["bucket"], ["file"]),
        *itertools.product(["virtual, at Amazon", "dual-stack"], ["with.dots"], ["variables"]),
    ],
)
def test_s3_requests_go_where_botocores_would(configure, case, bucket, keys):
    profile, variables = CASES[case]
    configure(
        *((FILE_KEYS + profile, variables) if keys == "file" else (profile, variables | KEYS))
    )

    signed = obstore.sign(Objects(f"s3://{bucket}")._client, "GET", "a", timedelta(minutes=1))

    assert destination(signed) == by_botocore(bucket)


def test_keys_in_the_environment_load_only_botocores_parser(configure):
    script = (
        "import sys; from warmstart.store.aws_settings import S3Settings as S;"
        "print(S.find().endpoint, 'botocore.session' in sys.modules)"
    )
    variables = configure(f"endpoint_url = {OWN}\n", KEYS)

    out = subprocess.check_output([sys.executable, "-c", script], env=variables, text=True)

    assert out.split() == [OWN, "False"]


@pytest.mark.parametrize(
    ("profile", "reason"),
    [("no equals sign\n", "Unable to parse config file"), ("ca_bundle = /no/such.pem", "such.pem")],
)
def test_a_bad_setting_is_named(configure, profile, reason):
    configure(profile, KEYS | {"AWS_ENDPOINT_URL": "http://127.0.0.1:1"})
    with pytest.raises(StoreError, match=reason):
        open_store("s3://bucket").list("a")
