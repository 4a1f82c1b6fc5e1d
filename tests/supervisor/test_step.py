"""Orders of events that are too brief to arrange with real processes."""

import pytest

from warmstart.plan.settings import Settings
from warmstart.report.report import Compile
from warmstart.store.lease import Claim
from warmstart.supervisor import events as e
from warmstart.supervisor.policy import Policy
from warmstart.supervisor.state import State
from warmstart.supervisor.step import step


class Server:
    """Ready, and amid the check before its first seal."""

    def __init__(self, *, is_ready=True):
        self.state, self.now = State(Policy(Settings(), "", is_server=True)), 0.0
        self.take(e.Tick())
        self.finish(version="1")
        self.finish()
        if is_ready:
            self.take(e.Ready())

    def take(self, event):
        self.now += 0.01
        self.state, actions = step(self.state, event, self.now)
        return [each for each in actions if isinstance(each, e.Task | e.Reply)]

    def finish(self, **result):
        return self.take(e.Done(self.state.task, **result))


def test_a_check_that_began_before_the_exit_is_not_the_last():
    (server := Server()).take(e.Exited(succeeded=True))

    [check] = server.finish()

    assert (type(check), check.is_final) == (e.Check, True)


def test_no_compile_begins_behind_the_back_of_a_check_or_a_seal():
    server = Server()

    assert server.take(e.Request(1, "compile", compile=Compile("toy", "kernel a"))) == []
    assert [type(each) for each in server.finish()] == [e.Seal]
    assert e.Reply(1, True) in server.finish()


def test_a_check_knows_of_a_write_that_is_let_through_as_it_begins():
    (server := Server()).take(e.Request(1, "gate"))
    server.take(e.Request(2, "write"))
    server.finish()

    reply, check = server.finish()

    assert (reply, check.activity.open) == (e.Reply(2, True), {2: "write"})


def test_a_lookup_waits_for_the_first_repair_only():
    for is_first, replies in ((True, []), (False, [e.Reply(1, "1")])):
        (server := Server()).finish(repair=e.Repair(is_first))

        assert server.take(e.Request(1, "gate")) == replies


@pytest.mark.parametrize(("waiting", "least", "most"), [([1], 100, 130), ([1, 2], 1790, 1810)])
def test_a_rank_waits_only_briefly_while_another_goes_on(waiting, least, most):
    run = Server(is_ready=False)
    for pid in waiting:
        run.take(e.Request(pid, "miss", version="1", pid=pid, ranks=2))

    while run.state.held:
        run.now += 1
        claim = Claim.BUSY if getattr(run.state.task, "may_wait", False) else Claim.FREE
        run.finish(claim=claim, builder="another") if run.state.task else run.take(e.Tick())

    assert least < run.now < most
