"""Real Ray and Slurm, each in a network namespace of its own."""

import os
import socket

from cluster import WARMSTART, environment, until

RAY_ADDRESS = "10.99.0.1:6379"


def ray(cluster, *, unlike=False):
    """Two nodes, each with its own work directory. If `unlike`, the second may use one core."""
    programs = environment("ray")
    cluster.env |= {"RAY_USAGE_STATS_ENABLED": "0", "GLOO_SOCKET_IFNAME": "lo"}
    cluster.env |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": os.urandom(32).hex()}
    cluster.env["RAY_worker_niceness"] = "0"  # at Ray's own 15 they starve beside other tests
    cluster.env["PATH"] = f"{programs}:{cluster.env['PATH']}"
    host = cluster.host(network=False)
    addresses = "ip addr add 10.99.0.1 dev lo && ip addr add 10.99.0.2 dev lo"
    cluster.start(["sh", "-c", addresses], on=host).finish()
    own_disk = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs tmpfs "$0" && exec "$@"']
    roles = ["--head", "--include-dashboard=false"], [f"--address={RAY_ADDRESS}"]
    for index, role in enumerate(roles):
        cores = ["taskset", "-c", min(os.sched_getaffinity(0))] * (unlike and index)
        argv = [*own_disk, host.work_dir, *cores, "ray", "start", "--block", *role, "--num-cpus=2"]
        argv += [f"--node-ip-address=10.99.0.{index + 1}", f'--resources={{"node{index}": 2}}']
        argv += ["--object-store-memory=100000000"]
        cluster.start(argv, on=host, env={"PYTHONUNBUFFERED": "1"}).says("runtime started", 300)
    return host


def slurm(cluster):
    """One node with two CPUs. Returns its host, once it takes jobs."""
    folder, name = cluster.shared / "local/cache", socket.gethostname().partition(".")[0]
    settings = f"""
        ClusterName=lab
        SlurmctldHost={name}(127.0.0.1)
        AuthInfo=socket={folder}/munge
        StateSaveLocation={folder}/state
        SlurmdSpoolDir={folder}/spool
        SlurmctldPidFile={folder}/slurmctld.pid
        SlurmdPidFile={folder}/slurmd.pid
        ProctrackType=proctrack/linuxproc
        SelectType=select/cons_tres
        SlurmdParameters=config_overrides
        ReturnToService=2
        NodeName=localhost NodeHostname={name} NodeAddr=127.0.0.1 CPUs=2
        PartitionName=all Nodes=ALL Default=YES
    """
    (cluster.shared / "slurm.conf").write_text(settings.replace("        ", "").strip() + "\n")
    (cluster.shared / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # v2 needs systemd
    cluster.env |= {"SLURM_CONF": str(cluster.shared / "slurm.conf"), "GLOO_SOCKET_IFNAME": "lo"}
    cluster.env["PATH"] = f"{WARMSTART.parent}:{cluster.env['PATH']}:/usr/sbin"
    host = cluster.host(network=False, setup=f"mungekey --create --keyfile={folder}/key")
    # With no address but loopback's, the resolver finds none.
    cluster.start(["ip", "addr", "add", "10.99.0.1", "dev", "lo"], on=host).finish()
    files = [f"--{kind}-file={folder}/{kind}" for kind in ("key", "pid", "seed")]
    cluster.start(["munged", "-Ff", f"--socket={folder}/munge", *files], on=host)
    until(host.path(folder / "munge").exists, what="munged")
    daemons = [cluster.start([daemon, "-D"], on=host) for daemon in ("slurmctld", "slurmd")]

    def is_idle():
        assert all(each.process.poll() is None for each in daemons), [d.err for d in daemons]
        asked = cluster.start(["sinfo", "--noheader", "--format=%t"], on=host)
        return asked.process.wait() == 0 and asked.out == "idle\n"

    until(is_idle, 120, "Slurm's node")
    return host
