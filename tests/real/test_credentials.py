"""Settings that obstore does not read by itself, each against a server."""

import json
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs

import pytest

import servers
from warmstart.store import open_store
from warmstart.store.interface import StoreError


def works(url):
    (store := open_store(url)).put("a/b", [b"content"])
    return b"".join(store.get("a/b")) == b"content"


@pytest.mark.needs("openssl")
def test_the_config_files_ca_bundle(s3, tmp_path, only_variables):
    def openssl(name, subject, *more):
        argv = (
            f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj {subject}"
        )
        files = ["-keyout", f"{name}.key", "-out", f"{name}.pem"]
        subprocess.run(
            [*argv.split(), *files, *more], cwd=tmp_path, check=True, capture_output=True
        )

    openssl("ca", "/CN=lab")
    leaf = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    openssl("server", "/CN=server", *f"-CA ca.pem -CAkey ca.key {leaf}".split())
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "server.pem", tmp_path / "server.key")
    url, config = f"s3://{s3.bucket()}", tmp_path / "config"
    with servers.proxy(s3.port) as proxy:
        accept = proxy.get_request

        def accept_with_tls():
            connection, address = accept()
            return context.wrap_socket(connection, server_side=True), address

        proxy.get_request = accept_with_tls
        endpoint = proxy.endpoint.replace("http", "https")
        only_variables(s3.env | {"AWS_ENDPOINT_URL": endpoint, "AWS_CONFIG_FILE": str(config)})

        with pytest.raises(StoreError, match="certificate is not trusted"):
            works(url)
        config.write_text(f"[default]\nca_bundle = {tmp_path / 'ca.pem'}\n")
        assert works(url)


def test_an_azure_connection_string(framework, only_variables):
    framework("azurite")
    with servers.azurite() as variables:
        name, key, endpoint = variables.values()
        text = f"DefaultEndpointsProtocol=http;AccountName={name};BlobEndpoint={endpoint};"

        only_variables({"AZURE_STORAGE_CONNECTION_STRING": f"{text}AccountKey={key};"})
        assert works("az://lab/prefix")

        only_variables({"AZURE_STORAGE_CONNECTION_STRING": text})
        with pytest.raises(StoreError, match="needs AccountName and AccountKey"):
            works("az://lab/prefix")


def test_googles_external_account(s3, tmp_path, only_variables):
    """Real google-auth trades the pod's token at a stand-in for Google's token service."""
    tokens = set()

    class TokenService(BaseHTTPRequestHandler):
        def do_POST(self):
            form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
            is_known = form["subject_token"] == ["the-pods-token"]
            granted = {"access_token": "granted", "expires_in": 3600}
            self.send_response(200 if is_known else 400)
            self.end_headers()
            self.wfile.write(json.dumps(granted if is_known else {"error": "bad_grant"}).encode())

    def note_token(request):
        tokens.add(request.headers["Authorization"])
        del request.headers["Authorization"]

    url, token, file = f"gs://{s3.bucket(public=True)}", tmp_path / "token", tmp_path / "account"
    with (
        HTTPServer(("127.0.0.1", 0), TokenService) as service,
        servers.proxy(s3.port, note_token) as proxy,
    ):
        threading.Thread(target=service.serve_forever, daemon=True).start()
        account = {
            "type": "external_account",
            "audience": "lab",
            "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
            "token_url": f"http://127.0.0.1:{service.server_port}",
            "credential_source": {"file": str(token)},
        }
        file.write_text(json.dumps(account))
        variables = {"GOOGLE_BASE_URL": proxy.endpoint, "GOOGLE_ALLOW_HTTP": "true"}
        only_variables(variables | {"GOOGLE_APPLICATION_CREDENTIALS": str(file)})

        token.write_text("a-strangers-token")
        with pytest.raises(StoreError, match="bad_grant"):
            works(url)
        token.write_text("the-pods-token")
        assert works(url)
        service.shutdown()
    assert tokens == {"Bearer granted"}
