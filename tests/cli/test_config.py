import json
import os
import sys

import pytest

from cluster import WARMSTART, WORKLOADS
from warmstart.cli import _COMMANDS, find_command
from warmstart.cli.sources import Setting
from warmstart.options import OPTIONS

NOBODY = 65534


@pytest.fixture
def project(cluster):
    del cluster.env["WARMSTART_STORE"]
    cluster.env["XDG_CACHE_HOME"] = str(cluster.shared / "default")
    (folder := cluster.shared / "project/src/deep").mkdir(parents=True)
    return folder.parent.parent


@pytest.fixture
def start(cluster, project):
    """Starts warmstart in a folder well within the project."""
    return lambda *words, **env: cluster.start(
        [WARMSTART, *words], cwd=project / "src/deep", env=env
    )


@pytest.fixture
def shown(start):
    def settings(*words, **env):
        found = json.loads(start("config", "--json", *words, **env).finish().out)["settings"]
        return {key: (each["value"], each["source"]) for key, each in found.items()}

    return settings


def test_every_option_has_a_key():
    options = [each for name in _COMMANDS for each in find_command(name).params]
    assert {each.opts[0][2:] for each in options if isinstance(each, Setting)} == {*OPTIONS}


def test_one_file_serves_the_builder_the_servers_and_a_program(cluster, project, start):
    start("keygen", project / "key").finish()
    (project / "pyproject.toml").write_text("""
        [tool.warmstart]
        store = "cache"
        trust = "key.pub"
        key = { service = "chat" }
        compile.sign = "key"
        run = { error-on-compile = true, read-only = true }
    """)
    toy = sys.executable, WORKLOADS / "toy.py"
    start("run", *toy).finish(123)

    start("compile", *toy).finish()

    job = start("run", *toy)
    assert (job.result["compiled"], job.report["store"]) == ([], str(project / "cache"))
    assert job.report["factors"]["key:service"] == "chat"
    start("run", "--on-compile=allow", *toy, TOY_KERNELS="new").finish()
    program = "import warmstart\nwith warmstart.activate(key={'service': 'other'}): pass"
    assert (
        "no snapshot" in cluster.start([sys.executable, "-c", program], cwd=project).finish(1).err
    )


def test_a_cache_outside_any_run_follows_the_file(cluster, project):
    (project / "warmstart.toml").write_text('store = "cache"')
    program = "import warmstart\nwith warmstart.Cache('c') as cache: cache['a'] = 1"

    cluster.start([sys.executable, "-c", program], cwd=project).finish()

    assert (project / "cache/v1/entries/c").is_dir()


def test_flags_outrank_variables_and_those_the_file(project, shown):
    (file := project / "warmstart.toml").write_text("""
        wait = 1.5
        ignore = ["a b", "c"]
        offline = true
        read-only = true
        store = "ftp://me:hunter2@host/cache"
        [gc]
        keep-last = 3
    """)
    (project / "pyproject.toml").write_text("[tool.warmstart]\nplain = true")

    found = shown("--wait=3", "--key=token=hunter2", WARMSTART_WAIT="2", WARMSTART_OFFLINE="0")

    assert found["wait"] == ("3", "--wait")
    assert found["offline"] == (False, "WARMSTART_OFFLINE")
    assert (found["ignore"], found["read-only"]) == ((["a b", "c"], str(file)), (True, str(file)))
    assert (found["plain"], found["sign"]) == ((False, "default"), (None, "default"))
    assert "hunter2" not in str(found)
    assert shown("gc")["keep-last"] == ("3", str(file))
    assert shown("--config", os.devnull)["read-only"] == (False, "default")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('stor = "x"', "unknown key `stor`; did you mean `store`?"),
        ('WORK_DIR = "x"', "did you mean `work-dir`?"),
        ("[gc]\nkeep = 1\nmax_size = 1", "unknown key `gc.keep`"),
        ("[runn]\nwait = 1", "did you mean `run`?"),
        ("[warmstart]\nwait = 1", "keys go at the top"),
        ("[run]\nforce = true", "`run` has no option `force`"),
        ('offline = "false"', "`offline` must be true or false"),
        ("key = { version = 1.10 }", "`key` must be text, in quotes"),
        ('store = ["a"]', "`store` must be text"),
        ("wait = -1", "for `wait` in"),
        ('on-compile = "never"', "for `on-compile` in"),
        ("store = /mnt/cache", "at line 1, column 9"),
        pytest.param("#" * 1_000_001, "larger than 1 MB", id="large"),
    ],
)
def test_a_bad_file_is_named_and_nothing_runs(project, start, content, message):
    (project / "warmstart.toml").write_text(content)

    job = start("run", "echo", "ran").finish(125)

    assert (job.out, message in job.err, "warmstart.toml" in job.err) == ("", True, True), job.err


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", ["warmstart.toml", "pyproject.toml"])
def test_a_file_from_windows(project, shown, name, encoding):
    (project / name).write_bytes("[tool.warmstart]\r\nkey = 'a=é'\r\n".encode(encoding))
    assert shown()["key"][0] == ["a=é"]


@pytest.mark.parametrize("content", [b"[broken", b'dependencies = ["warmstart"\xff', b"tool = 1"])
def test_a_project_that_has_no_settings_for_us_is_passed_over(project, shown, content):
    (project / "warmstart.toml").write_text("wait = 7")
    (project / "src/pyproject.toml").write_bytes(content)
    assert shown()["wait"][0] == "7"


@pytest.mark.parametrize("how", ["theirs", "their link", "open to all"])
def test_a_file_that_others_can_change_must_be_named(root, cluster, project, start, shown, how):
    file, target = project / "warmstart.toml", cluster.shared / "elsewhere.toml"
    if how == "their link":
        file.symlink_to(target)
    start("keygen", project / "key").finish()
    file.write_text('store = "/theirs"\ntrust = "key.pub"\nallow-compile = "*"\nwait = 7')
    file.chmod(0o666) if how == "open to all" else os.lchown(file, NOBODY, NOBODY)

    found = shown()

    assert [key for key, (_, source) in found.items() if source == str(file)] == ["wait"]
    assert "ignoring allow-compile, store, trust in" in start("run", "true").finish().err
    assert shown(WARMSTART_CONFIG=str(file))["store"] == ("/theirs", str(file))


def test_what_a_stranger_leaves_in_a_folder_like_tmp_is_not_read(root, project, start):
    project.chmod(0o1777)
    (project / "warmstart.toml").write_text("nonsense")
    os.chown(project / "warmstart.toml", NOBODY, NOBODY)

    assert start("run", "echo", "ran").finish().out == "ran\n"
