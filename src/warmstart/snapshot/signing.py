"""Ed25519 signatures, with keys in the PEM files that OpenSSL reads and writes."""

import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path

import msgspec

from warmstart.errors import WarmstartError, cause

# A file of a thousand keys is smaller; anything larger is not a key file.
_LARGEST_FILE = 1 << 20
_PUBLIC_BLOCK = re.compile(rb"-----BEGIN PUBLIC KEY-----.*?-----END PUBLIC KEY-----", re.DOTALL)


class Signer(msgspec.Struct, frozen=True):
    public: str  # the raw public key, in hex
    sign: Callable[[bytes], bytes]
    path: str | None = None


def is_valid(public: str, content: bytes, signature: bytes) -> bool:
    from cryptography.exceptions import InvalidSignature
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

    try:
        Ed25519PublicKey.from_public_bytes(bytes.fromhex(public)).verify(signature, content)
    except InvalidSignature:
        return False
    return True


def read_signer(path: Path) -> Signer:
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    try:
        key = load_pem_private_key(_read(path), password=None)
    except TypeError:
        raise WarmstartError(f"{path} has a passphrase; give a key without one") from None
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        raise WarmstartError(f"{path} is not an Ed25519 private key in PEM; see `warmstart keygen`")
    return Signer(key.public_key().public_bytes_raw().hex(), key.sign, str(path))


def read_trusted(paths: Iterable[Path]) -> frozenset[str]:
    """Each file may hold several public keys."""
    return frozenset(key for path in paths for key in _public_keys(path))


def generate(private: Path, public: Path) -> None:
    from cryptography.hazmat.primitives import serialization as forms
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    key, pem = Ed25519PrivateKey.generate(), forms.Encoding.PEM
    files = {
        private: (0o600, key.private_bytes(pem, forms.PrivateFormat.PKCS8, forms.NoEncryption())),
        public: (
            0o644,
            key.public_key().public_bytes(pem, forms.PublicFormat.SubjectPublicKeyInfo),
        ),
    }
    if existing := next(filter(os.path.lexists, files), None):
        raise WarmstartError(f"{existing} exists, and a key is never overwritten")
    for path, (mode, content) in files.items():
        try:
            with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
                file.write(content)
        except OSError as error:
            raise WarmstartError(f"cannot write {path} ({cause(error)})") from error


def _public_keys(path: Path) -> list[str]:
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
    from cryptography.hazmat.primitives.serialization import load_pem_public_key

    try:
        keys = list(map(load_pem_public_key, _PUBLIC_BLOCK.findall(_read(path))))
    except (ValueError, UnsupportedAlgorithm):
        keys = []
    found = [key.public_bytes_raw().hex() for key in keys if isinstance(key, Ed25519PublicKey)]
    if not found or len(found) < len(keys):
        raise WarmstartError(f"{path} is not an Ed25519 public key in PEM; give the .pub file")
    return found


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(_LARGEST_FILE)
    except OSError as error:
        raise WarmstartError(f"cannot read {path} ({cause(error)})") from error
