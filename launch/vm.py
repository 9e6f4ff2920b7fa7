"""Creates, inspects and deletes a TPU VM, directly or as a queued resource."""

import dataclasses
import enum
import json
import time
from typing import Any

from blade_tpu.errors import InputError, RunError
from blade_tpu.log import log
from launch.gcloud import Gcloud, GcloudError

LABEL, OWNER = "created-by", "blade-tpu"
_VM, _QUEUE = "tpu-vm", "queued-resources"


class Phase(enum.Enum):
    ABSENT = enum.auto()
    WAITING = enum.auto()
    READY = enum.auto()
    LOST = enum.auto()
    UNUSABLE = enum.auto()


_STATES = {
    Phase.WAITING: "CREATING STARTING RESTARTING REIMAGING REPAIRING ACCEPTED "
    "WAITING_FOR_RESOURCES PROVISIONING SUSPENDING",
    Phase.READY: "READY ACTIVE",
    Phase.LOST: "PREEMPTED TERMINATED SUSPENDED FAILED",
}
_PHASES = {state: phase for phase, states in _STATES.items() for state in states.split()}
_PHASES["NOT_FOUND"] = Phase.ABSENT


class Lost(RunError):
    """The cloud took the VM, or had none to give. Trying again may work."""


@dataclasses.dataclass(frozen=True)
class Request:
    type: str
    runtime: str
    spot: bool
    queued: bool
    wait_seconds: float


def _describe(gcloud: Gcloud, kind: str) -> dict[str, Any] | None:
    """None only if gcloud says NOT_FOUND. Refuses whatever this launcher did not create."""
    try:
        output = gcloud.tpus(kind, "describe", gcloud.name, "--format=json")
    except GcloudError as error:
        if "NOT_FOUND" in error.output:
            return None
        raise
    if gcloud.dry_run:
        return None
    found: dict[str, Any] = json.loads(output)
    node = found if kind == _VM else found.get("tpu", {}).get("nodeSpec", [{}])[0].get("node", {})
    if node.get("labels", {}).get(LABEL) != OWNER:
        raise InputError(
            f"--name: {gcloud.name} exists, but lacks the label {LABEL}={OWNER}, so this launcher "
            "did not create it and will not touch it. Pick another name."
        )
    state = found["state"] if kind == _VM else found["state"]["state"]
    return {"state": state, "type": node.get("acceleratorType")}


def look(gcloud: Gcloud, queued: bool, wanted_type: str = "") -> tuple[Phase, str]:
    """The phase, and the cloud's own word for the state."""
    found = _describe(gcloud, _QUEUE) if queued else None
    if found is None or found["state"] == "ACTIVE":
        found = _describe(gcloud, _VM) or found
    if found and wanted_type and found["type"] != wanted_type:
        raise InputError(f"--type: {gcloud.name} exists as a {found['type']}. Delete it first.")
    state = found["state"] if found else "NOT_FOUND"
    return _PHASES.get(state, Phase.UNUSABLE), state


def delete(gcloud: Gcloud) -> None:
    """Deleting a queued request deletes its VM too. Left behind, it would block the name."""
    vm, queue = _describe(gcloud, _VM), _describe(gcloud, _QUEUE)
    if queue or gcloud.dry_run:
        gcloud.tpus(_QUEUE, "delete", gcloud.name, "--force", "--quiet")
    if (vm and not queue) or gcloud.dry_run:
        gcloud.tpus(_VM, "delete", gcloud.name, "--quiet")


def _create(gcloud: Gcloud, request: Request) -> None:
    log.info("Creating %s, a %s. It is billed from when it is ready.", gcloud.name, request.type)
    common = [f"--accelerator-type={request.type}", f"--labels={LABEL}={OWNER}"]
    common += ["--spot"] * request.spot
    try:
        if request.queued:
            expiry = f"--valid-until-duration={max(round(request.wait_seconds), 1)}s"
            node, runtime = f"--node-id={gcloud.name}", f"--runtime-version={request.runtime}"
            gcloud.tpus(_QUEUE, "create", gcloud.name, node, runtime, expiry, *common)
        else:
            gcloud.tpus(_VM, "create", gcloud.name, f"--version={request.runtime}", *common)
    except GcloudError as error:
        cause = error.output.strip()
        if "quota" in cause.lower():
            raise RunError(f"The project has no quota for a {request.type} here: {cause}") from None
        if "capacity" in cause.lower():
            raise Lost(f"{gcloud.zone} has no capacity for a {request.type} now.") from None
        raise


def provide(gcloud: Gcloud, request: Request) -> None:
    """Returns when the VM is ready. One that is there already is used as it is."""
    phase, _ = look(gcloud, request.queued, request.type)
    if phase is Phase.LOST:
        delete(gcloud)
    if phase in (Phase.ABSENT, Phase.LOST):
        _create(gcloud, request)
    deadline = time.monotonic() + request.wait_seconds
    while True:
        phase, state = look(gcloud, request.queued)
        if phase is Phase.READY or gcloud.dry_run:
            return
        if phase is Phase.LOST:
            raise Lost(f"{gcloud.name} is {state}.")
        if phase is not Phase.WAITING:
            raise RunError(f"{gcloud.name} is {state}, which cannot be used.")
        if time.monotonic() > deadline:
            raise RunError(f"{gcloud.name} is still {state} after --wait_seconds.")
        gcloud.pause()
