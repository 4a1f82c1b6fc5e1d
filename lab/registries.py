"""A throwaway OCI registry on loopback, with a password. It is Debian's `docker-registry`."""

import base64
import contextlib
import json
import subprocess
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import bcrypt
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric.padding import PKCS1v15

from cluster import free_port
from servers import KEY, SECRET, serving

USER, PASSWORD, REFRESH_TOKEN = "lab", "a pass:word", "lab-refresh-token"
AUTH = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()


@contextlib.contextmanager
def registry(*, tls=False, tokens=False, s3=None):
    """With `tokens` it logs in as the public ones do. With `s3`, it redirects to that for blobs."""
    port = free_port()
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        key, certificate = _certificate(folder)
        host = f"127.0.0.1:{port}"
        lab = SimpleNamespace(host=host, port=port, env={"DOCKER_CONFIG": str(folder)})
        (folder / "config.json").write_text(json.dumps({"auths": {host: {"auth": AUTH}}}))
        storage = {"filesystem": {"rootdirectory": str(folder / "data")}}
        if s3:
            where = {"regionendpoint": s3.endpoint, "region": "us-east-1", "bucket": s3.bucket()}
            storage = {"s3": where | {"accesskey": KEY, "secretkey": SECRET, "secure": False}}
        config = {"version": "0.1", "storage": storage | {"delete": {"enabled": True}}}
        config |= {"http": {"addr": host}, "log": {"accesslog": {"disabled": True}}}
        if tls:
            config["http"]["tls"] = {"certificate": str(certificate), "key": str(key)}
            lab.env["SSL_CERT_FILE"] = str(certificate)
        if tokens:
            lab.issuer = stack.enter_context(_issuer(key, certificate))
            realm = f"http://127.0.0.1:{lab.issuer.server_port}/token"
            names = {"service": "lab", "issuer": "lab", "rootcertbundle": str(certificate)}
            config["auth"] = {"token": {"realm": realm, **names}}
        else:
            hashed = bcrypt.hashpw(PASSWORD.encode(), bcrypt.gensalt(4)).decode()
            (folder / "htpasswd").write_text(f"{USER}:{hashed}\n")
            config["auth"] = {"htpasswd": {"realm": "lab", "path": str(folder / "htpasswd")}}
        (folder / "registry.yml").write_text(json.dumps(config))
        argv = ["docker-registry", "serve", folder / "registry.yml"]
        lab.process = stack.enter_context(serving(argv, port))
        yield lab


def _certificate(folder):
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    argv = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=lab"]
    argv += ["-addext", "subjectAltName=IP:127.0.0.1,IP:10.99.0.1"]  # and as pods see it
    argv += ["-keyout", key, "-out", certificate]
    subprocess.run(argv, check=True, capture_output=True)
    return key, certificate


@contextlib.contextmanager
def _issuer(key, certificate):
    """Grants a token only what was asked for, and to anyone but the user only `pull`."""
    private = serialization.load_pem_private_key(key.read_bytes(), None)
    der = x509.load_pem_x509_certificate(certificate.read_bytes()).public_bytes(
        serialization.Encoding.DER
    )

    def encode(content):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        return base64.urlsafe_b64encode(content).rstrip(b"=").decode()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            given = self.headers["Authorization"]
            if given not in (None, f"Basic {AUTH}"):
                return self.send_error(401)
            return self.grant(parse_qs(urlsplit(self.path).query), bool(given), "token")

        def do_POST(self):
            form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
            self.grant(form, form["refresh_token"] == [REFRESH_TOKEN], "access_token")

        def grant(self, query, is_user, field):
            server.granted += 1
            access = [
                {"type": kind, "name": name, "actions": asked.split(",") if is_user else ["pull"]}
                for kind, name, asked in (scope.split(":") for scope in query.get("scope", []))
            ]
            # The registry allows a minute for clocks that differ.
            times = {"nbf": 0, "iat": 0, "exp": int(time.time() - 60 + server.lifetime)}
            header = {"typ": "JWT", "alg": "RS256", "x5c": [base64.b64encode(der).decode()]}
            claims = {"iss": "lab", "aud": "lab", "sub": USER, "access": access, **times}
            signed = f"{encode(header)}.{encode(claims)}"
            signature = private.sign(signed.encode(), PKCS1v15(), hashes.SHA256())
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({field: f"{signed}.{encode(signature)}"}).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.granted, server.lifetime = 0, 300
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
