import shlex

import pytest

from warmstart.engines import members, recognise
from warmstart.engines.members import Group

RANK = {"RANK": "3", "WORLD_SIZE": "8", "MASTER_ADDR": "head", "MASTER_PORT": "1"}
SRUN = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "2"}


def member(command, environ=None):
    return recognise(shlex.split(command), environ or {}).member


@pytest.mark.parametrize(
    ("command", "environ", "place"),
    [
        ("python a.py", {}, None),
        ("python a.py", RANK, (3, 8, 1)),
        ("python a.py", SRUN, (2, 4, 1)),
        ("python a.py", SRUN | RANK, (3, 8, 1)),
        ("python a.py", {"SLURM_NTASKS": "4", "SLURM_PROCID": "0"}, None),
        ("torchrun --nproc-per-node 8 a.py", SRUN, None),
        ("torchrun --nnodes 2 --node_rank=1 a.py --nnodes 5", {}, (1, 2, 1)),
        ("python -m torch.distributed.run a.py", {"PET_NNODES": "3"}, (0, 3, 1)),
        ("torchrun --nnodes 1:4 --rdzv-backend c10d a.py", {}, (None, 4, 1)),
        ("torchrun --nnodes auto a.py", {}, None),
        ("vllm serve m -tp 8", SRUN, None),
        ("vllm serve m -n 2 -r 1 --headless", {}, (1, 2, 1)),
        ("vllm serve m -dp 4", {}, None),
        ("vllm serve m -dp 4 -dpl 2 -dpr 2", {}, (2, 4, 2)),
        ("vllm serve m -dp 4 -dpl 0", {}, None),
        ("vllm serve m -dp 4 -dpl 2 -dpb ray", {}, None),
        ("vllm serve m -dp 4 --data-parallel-rank 3", {}, (3, 4, 1)),
        ("vllm serve m --distributed-executor-backend external_launcher", RANK, (3, 8, 1)),
    ],
)
def test_a_launcher_is_recognised(command, environ, place):
    found = member(command, environ)
    assert ((found.rank, found.size, found.span) if found.has_peers else None) == place


@pytest.mark.parametrize(
    "command",
    [
        "torchrun --nnodes 2 --node-rank {} --master-addr {} a.py",
        "vllm serve m -n 2 -r {} --master-addr {}",
    ],
)
def test_a_job_is_named_by_where_it_meets(command):
    jobs = [member(command.format(*each)).job for each in [(0, "a"), (1, "a"), (1, "b")]]
    assert jobs[0] == jobs[1] != jobs[2]


def test_a_process_group_is_recognised_by_its_arguments_or_else_the_variables():
    given = members.of_process_group({"init_method": "tcp://a:1", "rank": 1, "world_size": 2}, RANK)
    assert (given.job.strip(), given.rank, given.size) == ("tcp://a:1", 1, 2)
    assert members.of_process_group({"backend": "gloo"}, RANK) == member("python a.py", RANK)


OPEN_MPI = {"OMPI_COMM_WORLD_RANK": "1", "OMPI_COMM_WORLD_SIZE": "2"}
POD = {"LWS_WORKER_INDEX": "1", "LWS_GROUP_SIZE": "2", "LWS_LEADER_ADDRESS": "a-1.a.ns"}
NODE = {"GROUP_RANK": "1", "GROUP_WORLD_SIZE": "3"}


@pytest.mark.parametrize(
    ("outer", "own", "group", "place"),
    [
        ({}, NODE, None, (1, 3)),
        ({}, {"CROSS_RANK": "1", "CROSS_SIZE": "3"}, None, (1, 3)),
        (NODE, {}, None, None),
        ({}, NODE, Group("a:1", 9, 24, can_move=False), None),
        (OPEN_MPI, {}, None, None),
        (OPEN_MPI, {}, Group("a:1", 1, 2), (1, 2)),
        (OPEN_MPI, {}, Group("a:1", 1, 2, can_move=False), None),
        (OPEN_MPI, {}, Group("a:1", 1, 2, is_spawned=True), None),
        (OPEN_MPI, {"GROUP_RANK": "0", "GROUP_WORLD_SIZE": "1"}, Group("a:1", 1, 2), None),
        ({}, OPEN_MPI, Group("a:1", 1, 2), None),
        (POD, {}, None, None),
        (POD, {}, Group("tcp://a-1.a.ns.svc:1", 9, 16, is_spawned=True), (1, 2)),
        (POD, {}, Group("tcp://a-1.a.ns2:1", 9, 16), None),
        (POD, {}, Group("tcp://127.0.0.1:1", 1, 2), None),
    ],
)
def test_a_process_shows_the_place_of_its_run(outer, own, group, place):
    found = members.of_process(outer, outer | own, group)
    assert ((found.rank, found.size) if found.has_peers else None) == place


def test_launchers_that_deal_out_ranks_late_are_known_by_name():
    dealers = "bin/accelerate launch a.py", "ds a.py", "python3 -u -m deepspeed.launcher.launch"
    others = "python a.py deepspeed", "python -m accelerated", "python", "torchrun a.py"
    assert [each for each in dealers + others if members.deals_ranks(each.split())] == [*dealers]


@pytest.mark.parametrize("text", ["", "0/2", "job:2/2", "job:-1/2", "job:0", "job:a/b"])
def test_a_bad_member_is_refused(text):
    with pytest.raises(ValueError, match="JOB:RANK/SIZE"):
        members.parse(text)
