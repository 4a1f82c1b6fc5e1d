"""What each message from the probe leads to: events for the state machine, or a chore."""

import json
from collections.abc import Callable, Mapping

from warmstart.identity.secrets import unless_secret
from warmstart.probe.hooks import Kind
from warmstart.report.report import Report
from warmstart.supervisor import events as e
from warmstart.supervisor import policy as findings
from warmstart.supervisor.channel import Channel, Message
from warmstart.supervisor.chores import Chores
from warmstart.supervisor.prefetching import Prefetching
from warmstart.supervisor.state import State
from warmstart.supervisor.tasks import Tasks
from warmstart.workspace.directory import PRIVATE


class Hearing:
    """Made as the command starts."""

    def __init__(
        self,
        channel: Channel,
        tasks: Tasks,
        chores: Chores,
        prefetching: Prefetching,
        report: Report,
    ) -> None:
        self._channel, self._tasks, self._chores = channel, tasks, chores
        self._prefetching, self._report = prefetching, report
        self._has_asked_for_model = False
        self.home = tasks.ledger.workspace  # the one that the command's variables lead to

    def hear(self, id: int, message: Message, state: State) -> list[e.Event]:
        tasks, chores, what = self._tasks, self._chores, message.what
        if message.event in ("program", "gate", "miss", "compile", "write", "read", "standby"):
            return [tasks.programs.request(id, message, tasks.ledger.workspace.cache)]
        found: list[e.Event] = []
        match message.event:
            case "loaded":
                found.append(findings.ProbeLoaded())
            case "unhooked":
                found.append(findings.Unhooked(what, Kind(message.kind), message.reason))
                if what.startswith("huggingface_hub."):
                    tasks.model_use.is_blind = True
                    found += tasks.commits.without_hook(what)
            case "outside":
                found.append(
                    findings.Outside(message.compiler, unless_secret(what), message.reason)
                )
            case "took-over":
                self._report.note(f"a standby took over as {what}")
            case "data" if not state.policy.settings.share_data:
                tasks.ledger.workspace.flag(PRIVATE)
                found.append(findings.HoldsData(what))
            case "explained":
                self._report.warn(what)
            case "redirected":
                name, _, value = what.partition("=")
                tell_redirected(self._report, {name: value})
            case "model":
                if not self._has_asked_for_model:
                    self._has_asked_for_model = True
                    self._report.note("asked for a model")
                self._hand_over(id, chores.answer_for_model, tasks.commits, message, state)
            case "model-used" if state.policy.settings.publishes:
                self._hand_over(id, chores.note_model, tasks.model_use, message)
            case "hub":
                self._prefetching.note_client(json.loads(message.value))
            case "import":
                for program in tasks.programs.introduced[-1:]:
                    self._prefetching.importing(program)
            case "bytecode":
                self._hand_over(id, chores.share_bytecode, self.home, tasks.restorer.store_failed)
            case "get" | "set" | "delete" | "clear":
                self._hand_over(id, chores.keep_entry, message)
        return [*found, e.Request(id, "note")]  # so that it goes on only once that is judged

    def _hand_over(self, id: int, chore: Callable[..., None], *args: object) -> None:
        if not self._chores.start(chore, *args, connection := self._channel.detach(id)):
            connection.close()


def tell_redirected(report: Report, settings: Mapping[str, str]) -> None:
    if shown := [f"{name}={unless_secret(value, name)}" for name, value in settings.items()]:
        report.warn(f"using a private workspace in place of {', '.join(shown)}")
