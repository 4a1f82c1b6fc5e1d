"""Other ways to reach a store: a bucket of MinIO's through a real FUSE daemon, and OpenSSH."""

import contextlib
import os
import subprocess

import servers
from cluster import environment, free_port

_COMMANDS = {
    "s3fs": "AWSACCESSKEYID={key} AWSSECRETACCESSKEY={secret} s3fs {bucket} {folder}"
    " -o url={endpoint},use_path_request_style",
    "rclone": "RCLONE_S3_ACCESS_KEY_ID={key} RCLONE_S3_SECRET_ACCESS_KEY={secret}"
    " RCLONE_S3_PROVIDER=Minio RCLONE_S3_ENDPOINT={endpoint}"
    " rclone mount :s3:{bucket} {folder} --daemon --quiet",
}


def mounting(cluster, daemon, endpoint, bucket):
    """A host with a mount and a cache of its own. The cluster's store is in that mount."""
    folder = cluster.shared / "local/the bucket"
    cluster.env["WARMSTART_STORE"] = str(folder / "store")
    keys = {"key": servers.KEY, "secret": servers.SECRET}
    command = _COMMANDS[daemon].format(
        bucket=bucket, folder=f"'{folder}'", endpoint=endpoint, **keys
    )
    alone = 'env -i PATH="$PATH" HOME="$0/cache" TMPDIR="$0/tmp" AWS_EC2_METADATA_DISABLED=true'
    return cluster.host(setup=f"mkdir '{folder}' && {alone} {command} >/dev/null")


@contextlib.contextmanager
def sftp(home):
    """Yields the URL of a folder in `home`. A client whose HOME that is has the key."""
    programs, port = environment("openssh"), free_port()
    (home / ".ssh").mkdir(parents=True)
    host_key, key = home / "host", home / ".ssh/id_ed25519"
    for path in (host_key, key):
        subprocess.run(
            [programs / "ssh-keygen", "-qt", "ed25519", "-N", "", "-f", path], check=True
        )
    settings = (
        *(f"ListenAddress=127.0.0.1:{port}", f"HostKey={host_key}", "PidFile=none"),
        *(f"AuthorizedKeysFile={key}.pub", "AuthenticationMethods=publickey", "StrictModes=no"),
        *("Subsystem=sftp internal-sftp", "MaxStartups=100"),
    )
    argv = [programs / "sshd", "-D", "-f", os.devnull, *(f"-o{each}" for each in settings)]
    # As root it would need a user and a directory of its own on this machine.
    with servers.serving(["unshare", "--map-user=nobody", "--map-group=65534", *argv], port):
        yield f"sftp://nobody@127.0.0.1:{port}{home}/store"
