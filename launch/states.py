"""Reads the state of a TPU VM and of its queued request, and says what it means."""

import dataclasses
import enum
import json
from typing import Any

from blade_tpu.errors import InputError
from launch.gcloud import Gcloud, GcloudError

LABEL, OWNER = "created-by", "blade-tpu"
VM, QUEUE = "tpu-vm", "queued-resources"


class Phase(enum.Enum):
    ABSENT = enum.auto()
    COMING = enum.auto()  # It has never run anything.
    READY = enum.auto()
    UNSETTLED = enum.auto()  # It may come back with its disk, or turn out to be lost.
    DELETING = enum.auto()
    LOST = enum.auto()
    FAILED = enum.auto()
    WITHDRAWN = enum.auto()  # A person deleted the VM, and its request remains.
    UNUSABLE = enum.auto()  # Stopped, or in a state that is newer than this table.


_STATES = {
    Phase.COMING: "CREATING ACCEPTED WAITING_FOR_RESOURCES PROVISIONING",
    Phase.READY: "READY",
    # A request is seen as ACTIVE only while it has no VM.
    Phase.UNSETTLED: "STARTING RESTARTING REIMAGING REPAIRING STOPPING HIDING HIDDEN UNHIDING "
    "UNKNOWN STATE_UNSPECIFIED ACTIVE",
    Phase.DELETING: "DELETING",
    Phase.LOST: "PREEMPTED TERMINATED SUSPENDING SUSPENDED",
    Phase.FAILED: "FAILED",
}
_PHASES = {state: phase for phase, states in _STATES.items() for state in states.split()}


@dataclasses.dataclass(frozen=True)
class Sighting:
    """What one look found.

    Attributes:
        state: The cloud's own word.
        type: Such as v3-8.
        is_queued: Whether there is a queued request.
        error: Why the request failed, as the API's `code` and `message`.
    """

    phase: Phase
    state: str
    type: str = ""
    is_queued: bool = False
    error: dict[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def may_hold_files(self) -> bool:
        return self.phase in (Phase.READY, Phase.UNSETTLED, Phase.UNUSABLE)

    def __str__(self) -> str:
        return self.state + (f" ({self.error['message']})" if "message" in self.error else "")


def _describe(gcloud: Gcloud, kind: str) -> Sighting | None:
    """None only if gcloud says NOT_FOUND. Refuses whatever this launcher did not create."""
    try:
        output = gcloud.tpus(kind, "describe", gcloud.name, "--format=json")
    except GcloudError as error:
        if "NOT_FOUND" in error.output:
            return None
        raise
    if gcloud.dry_run:
        return None
    found = json.loads(output)
    node = found if kind == VM else found.get("tpu", {}).get("nodeSpec", [{}])[0].get("node", {})
    if node.get("labels", {}).get(LABEL) != OWNER:
        raise InputError(
            f"--name: {gcloud.name} exists, but lacks the label {LABEL}={OWNER}, so this launcher "
            "did not create it and will not touch it. Pick another name."
        )
    details = found if kind == VM else found.get("state", {})
    state = details.get("state", "STATE_UNSPECIFIED")  # JSON leaves a default value out.
    phase = _PHASES.get(state, Phase.UNUSABLE)
    if phase is Phase.LOST and details.get("stateInitiator") == "USER":
        phase = Phase.WITHDRAWN
    failure = details.get("failedData", {}).get("error", {})
    return Sighting(phase, state, node.get("acceleratorType", ""), kind == QUEUE, failure)


def look(gcloud: Gcloud) -> Sighting:
    """A request knows first that its VM is being taken, so it speaks unless it is ACTIVE."""
    request, node = _describe(gcloud, QUEUE), _describe(gcloud, VM)
    if request and node and request.state == "ACTIVE":
        return dataclasses.replace(node, is_queued=True)
    return request or node or Sighting(Phase.ABSENT, "NOT_FOUND")
