"""The processors that generated code is built for."""

import contextlib
import ctypes
import os
import platform
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec

from warmstart.identity.key import Factors, fingerprint
from warmstart.identity.queries import Query
from warmstart.snapshot.manifest import Device

# These set the number of threads too. The key has only that number.
MKL_VARIABLES = "MKL_NUM_THREADS", "MKL_DYNAMIC"
# Flags that follow the microcode, kernel or hypervisor, and say nothing of the instruction set.
_not_instructions = re.compile(
    r"ibrs.*|ibpb.*|stibp|.*ssbd|md_clear|flush_l1d|arch_capabilities|pti|hypervisor|ht|.*tsc_.*"
).fullmatch
_MODEL_FIELDS = (
    *("vendor_id", "cpu family", "model", "model name"),  # x86
    *("CPU implementer", "CPU architecture", "CPU part"),  # Arm
    *("cpu", "isa"),  # POWER and RISC-V
)
_UNKNOWN = "unknown, on"
# In a process of its own, since CUDA cannot be shut down again.
_ASK_CUDA = """
from ctypes import CDLL, byref, c_int, create_string_buffer
cuda, number, name = CDLL("libcuda.so.1"), c_int(), create_string_buffer(256)
assert not (cuda.cuInit(0) or cuda.cuDriverGetVersion(byref(number)))
print(number.value)
assert not cuda.cuDeviceGetCount(byref(number))
for index in range(number.value):
    assert not (cuda.cuDeviceGet(byref(number), index) or cuda.cuDeviceGetName(name, 256, number))
    print(name.value.decode())
"""
# CUDA 13.0 has 147 attributes, and a driver refuses a number that it does not know.
_DESCRIBE = """
import json
from ctypes import CDLL, byref, c_int, c_size_t, create_string_buffer
cuda, value, size, name = CDLL("libcuda.so.1"), c_int(), c_size_t(), create_string_buffer(256)
assert not (cuda.cuInit(0) or cuda.cuDeviceGetName(name, 256, 0))
assert not cuda.cuDeviceTotalMem_v2(byref(size), 0)
found = {n: value.value for n in range(256) if not cuda.cuDeviceGetAttribute(byref(value), n, 0)}
for place in (33, 34, 50):  # on the PCI bus, which tells of this host alone
    found.pop(place, None)
print(json.dumps({"name": name.value.decode(), "memory": size.value, "attributes": found}))
"""


def hardware_factors(environ: Mapping[str, str], cores: int = 0) -> Factors:
    return {
        **cpu_factors(Path("/proc/cpuinfo").read_text()),
        "threads": str(_threads(environ, cores or len(os.sched_getaffinity(0)))),
        **_nvidia_factors(environ),
        **other_accelerators(Path("/sys/class")),
    }


def _threads(environ: Mapping[str, str], cores: int) -> int:
    """As PyTorch will choose them, since Inductor writes their number into its kernels. It is a
    forecast: a graph's own key has the real number.
    """
    asked = environ.get("MKL_NUM_THREADS") or environ.get("OMP_NUM_THREADS", "")
    if not (asked.isdecimal() and int(asked)):
        return cores
    is_capped = platform.machine() == "x86_64" and environ.get("MKL_DYNAMIC", "").lower() != "false"
    return min(int(asked), cores) if is_capped else int(asked)


def stand_in_factors(gpu: str) -> Factors:
    """In place of those, and without a look at any real GPU."""
    features = cpu_factors(Path("/proc/cpuinfo").read_text())["cpu-features"]
    return {"cpu": platform.machine(), "cpu-features": features, "gpu": gpu}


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
    if not _loads("libnvidia-ml.so.1"):
        return {}  # as below, without the time that the bindings take to import
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return {}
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
        slices = sorted({name for handle in handles for name in _slices(handle)})
    except pynvml.NVMLError:
        return {"gpu": f"{_UNKNOWN} {platform.node()}"}  # so it is shared with no other host
    finally:
        pynvml.nvmlShutdown()
    # CUDA and NVML number unlike GPUs differently, so there the choice itself has to count.
    choice = f"({visible or 'all'}, {environ.get('CUDA_DEVICE_ORDER', 'FASTEST_FIRST')})"
    factors = {"gpu": _one_of(models, choice), "gpu-driver": driver} if models else {}
    return factors | ({"gpu-slice": _one_of(slices, choice)} if slices else {})


def _one_of(models: list[str], choice: str) -> str:
    return f"{', '.join(models)} {choice}".strip() if len(set(models)) > 1 else models[0]


def _slices(gpu: object) -> Iterator[str]:
    """The names, with their sizes, of the MIG slices that this container has of a GPU."""
    import pynvml

    with contextlib.suppress(pynvml.NVMLError):  # it is a slice itself, or can have none
        is_sliced = pynvml.nvmlDeviceGetMigMode(gpu)[0]
        for index in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(gpu) if is_sliced else 0):
            with contextlib.suppress(pynvml.NVMLError):
                yield pynvml.nvmlDeviceGetName(
                    pynvml.nvmlDeviceGetMigDeviceHandleByIndex(gpu, index)
                )


def cuda_factors(known: Factors, environ: Mapping[str, str]) -> Factors:
    """Where NVML is missing or cannot tell, as with a shortened UUID, CUDA itself is asked."""
    is_told = "gpu" in known and not known["gpu"].startswith(_UNKNOWN)
    if is_told or environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not _loads("libcuda.so.1"):
        return {}
    if len(lines := Query([sys.executable, "-I", "-S", "-c", _ASK_CUDA], environ).lines()) < 2:
        return {}
    driver = f"for CUDA {lines[0]}"
    with contextlib.suppress(OSError):
        driver = Path("/sys/module/nvidia/version").read_text().strip()
    return {"gpu": _one_of(lines[1:], ""), "gpu-driver": driver}


def describe_gpu(environ: Mapping[str, str]) -> Device | None:
    """The first that is visible. None if CUDA does not answer."""
    with contextlib.suppress(msgspec.DecodeError):
        answer = Query([sys.executable, "-I", "-S", "-c", _DESCRIBE], environ).lines()
        return msgspec.json.decode("".join(answer), type=Device)
    return None


def _loads(library: str) -> bool:
    with contextlib.suppress(OSError):
        return bool(ctypes.CDLL(library))
    return False


def other_accelerators(classes: Path) -> Factors:
    """AMD, Intel and other devices, by their PCI identity."""
    devices = [*classes.glob("drm/renderD*"), *classes.glob("accel/*")]
    found = {
        f"{(device / 'device/vendor').read_text().strip()}:{model.read_text().strip()}"
        for device in devices
        if (model := device / "device/device").is_file()
    }
    others = sorted(identity for identity in found if not identity.startswith("0x10de"))  # NVIDIA
    modes = set()
    for file in (each for device in devices for each in device.glob("device/current_*_partition")):
        with contextlib.suppress(OSError):  # while the GPU is being reset
            modes.add(file.read_text().strip())
    partition = " ".join(sorted(modes - {"SPX", "NPS1"}))  # which are AMD's words for a whole GPU
    factors = {"accelerator": " ".join(others), "accelerator-partition": partition}
    return {name: value for name, value in factors.items() if value}
