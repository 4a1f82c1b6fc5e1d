"""The processors that generated code is built for."""

import ctypes
import os
import platform
import re
from collections.abc import Mapping
from pathlib import Path

from warmstart.identity.key import Factors, fingerprint

# Flags that follow the microcode, kernel or hypervisor, and say nothing of the instruction set.
_not_instructions = re.compile(
    r"ibrs.*|ibpb.*|stibp|.*ssbd|md_clear|flush_l1d|arch_capabilities|pti|hypervisor|ht|.*tsc_.*"
).fullmatch
_MODEL_FIELDS = (
    *("vendor_id", "cpu family", "model", "model name"),  # x86
    *("CPU implementer", "CPU architecture", "CPU part"),  # Arm
    *("cpu", "isa"),  # POWER and RISC-V
)


def hardware_factors(environ: Mapping[str, str], cores: int = 0) -> Factors:
    return {
        **cpu_factors(Path("/proc/cpuinfo").read_text()),
        # Inductor writes the number of threads into its kernels.
        "threads": f"{cores or len(os.sched_getaffinity(0))} of {os.cpu_count()}",
        **_nvidia_factors(environ),
        **_other_accelerators(),
    }


def cpu_factors(cpuinfo: str) -> Factors:
    """vLLM and Inductor build with `-march=native`, so both the model and its features count."""
    fields: dict[str, set[str]] = {}
    for line in set(cpuinfo.splitlines()):
        name, _, value = line.partition(":")
        fields.setdefault(name.strip(), set()).add(value.strip())
    model = [value for name in _MODEL_FIELDS for value in sorted(fields.get(name, ()))]
    listed = " ".join(v for name in ("flags", "Features", "features") for v in fields.get(name, ()))
    flags = sorted({flag for flag in listed.split() if not _not_instructions(flag)})
    return {
        "cpu": " ".join([platform.machine(), *model]),
        "cpu-features": fingerprint(" ".join(flags).encode()),
    }


def _nvidia_factors(environ: Mapping[str, str]) -> Factors:
    visible = environ.get("CUDA_VISIBLE_DEVICES")
    if visible in ("", "-1"):
        return {}
    try:
        ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return {}  # as below, without the time that the bindings take to import
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return {}  # no driver, so nothing here can run on an NVIDIA GPU
    try:
        driver = pynvml.nvmlSystemGetDriverVersion()
        if visible and visible.startswith(("GPU-", "MIG-")):  # a MIG slice's name has its size
            handles = [pynvml.nvmlDeviceGetHandleByUUID(uuid) for uuid in visible.split(",")]
            visible = None
        else:
            handles = list(
                map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
            )
        models = [pynvml.nvmlDeviceGetName(handle) for handle in handles]
    except pynvml.NVMLError:
        return {"gpu": f"unknown, on {platform.node()}"}  # so it is shared with no other host
    finally:
        pynvml.nvmlShutdown()
    if len(set(models)) > 1:
        # CUDA and NVML number unlike GPUs differently, so here the choice itself has to count.
        order = environ.get("CUDA_DEVICE_ORDER", "FASTEST_FIRST")
        return {"gpu": f"{', '.join(models)} ({visible or 'all'}, {order})", "gpu-driver": driver}
    return {"gpu": models[0], "gpu-driver": driver} if models else {}


def _other_accelerators() -> Factors:
    """AMD, Intel and other devices, by their PCI identity."""
    devices = [*Path("/sys/class/drm").glob("renderD*"), *Path("/sys/class/accel").glob("*")]
    found = {
        f"{(device / 'device/vendor').read_text().strip()}:{model.read_text().strip()}"
        for device in devices
        if (model := device / "device/device").is_file()
    }
    others = sorted(identity for identity in found if not identity.startswith("0x10de"))  # NVIDIA
    return {"accelerator": " ".join(others)} if others else {}
