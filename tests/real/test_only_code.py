"""Neither weights nor secrets reach the store from a real compiler's cache."""

import subprocess

import pytest

EXPORT = """import torch
model, x = torch.nn.Linear(512, 512).eval(), torch.zeros(1, 512)
mark = torch.frombuffer(bytearray(b"WEIGHTS-".lower() * 4), dtype=torch.float32)
quick = {"aot_inductor.compile_wrapper_opt_level": "O0", "aot_inductor.precompile_headers": False}
with torch.no_grad():
    model.weight.view(-1)[:8] = mark
    path = torch._inductor.aoti_compile_and_package(
        torch.export.export(model, (x,)), package_path="model.pt2", inductor_configs=quick
    )
    assert torch.allclose(torch._inductor.aoti_load_package(path)(x), model(x))
    torch.compile(model)(x)
"""


def stored(cluster):
    assert cluster.snapshots()
    return subprocess.check_output(["zstd", "-dc", *cluster.snapshots()])


@pytest.mark.parametrize("environment", ["newest", pytest.param("vllm", marks=pytest.mark.long)])
def test_an_exported_models_weights_stay_on_the_host(cluster, framework, environment):
    secret = {"TORCH_SERVICE_LOGIN": "correct-horse-battery"}
    python = framework(environment) / "python"

    cluster.run(python, "-c", EXPORT, cwd=cluster.shared, env=secret).finish()

    assert b"weights-" * 4 in (cluster.shared / "model.pt2").read_bytes()
    assert b"/fxgraph/" in (content := stored(cluster))
    assert b"weights-" * 4 not in content
    assert b"correct-horse" not in content


NUMBA = """import numba, os
SECRET = os.getenv("SERVICE_TOKEN") or open("token").read()
print(numba.njit(cache=True)(lambda: SECRET)() == SECRET)
"""


def test_a_secret_that_numba_froze_is_published_only_if_the_user_says_so(cluster, framework):
    (cluster.shared / "main.py").write_text(NUMBA)
    (cluster.shared / "token").write_text(secret := "tok-0123456789")
    command = "--", framework("newest") / "python", "main.py"
    options = {"on": cluster.host(), "cwd": cluster.shared}

    first = cluster.run(*command, env={"SERVICE_TOKEN": secret}, **options).finish()
    second = cluster.run(*command, **options).finish()

    assert all("holds the value of SERVICE_TOKEN" in job.err for job in (first, second))
    assert (second.report["compiles"], cluster.snapshots()) == ([], [])
    cluster.run("--not-secret", "SERVICE_*", *command, **options).finish()
    assert secret.encode() in stored(cluster)
