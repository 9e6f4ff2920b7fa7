"""Creates, awaits and deletes a TPU VM, directly or as a queued resource."""

import dataclasses
import re
import time
from collections.abc import Iterator

from blade_tpu.errors import RunError
from blade_tpu.log import log
from launch.gcloud import Gcloud, GcloudError
from launch.states import LABEL, OWNER, QUEUE, VM, Phase, Sighting, look

# DEADLINE_EXCEEDED, RESOURCE_EXHAUSTED, ABORTED and UNAVAILABLE: no fault of the request.
_PASSING_CODES = (4, 8, 10, 14)
_MOST_UNSETTLED_SPOT_POLLS = 30
_MOST_FAILED_DELETIONS = 10


class Lost(RunError):
    """The cloud took the VM, or had none to give. A new one may work."""


@dataclasses.dataclass(frozen=True)
class Request:
    type: str
    runtime: str
    spot: bool
    queued: bool


def _sightings(gcloud: Gcloud) -> Iterator[Sighting]:
    """One a poll, through outages of the network or the API, until `--wait_seconds` are over."""
    deadline, last_problem = time.monotonic() + gcloud.wait_seconds, ""
    while True:
        try:
            seen = look(gcloud)
        except GcloudError as error:
            if time.monotonic() > deadline:
                raise
            if str(error) != last_problem:
                log.warning("Waiting for gcloud to answer again: %s", error)
            last_problem = str(error)
        else:
            yield seen
            if time.monotonic() > deadline:
                raise RunError(f"{gcloud.name} is still {seen} after --wait_seconds.")
        gcloud.pause()


def settled(gcloud: Gcloud) -> Sighting:
    """Waits until it is clear whether the VM's disk can be reached."""
    return next(seen for seen in _sightings(gcloud) if seen.phase is not Phase.UNSETTLED)


def _refusal(gcloud: Gcloud, request: Request, code: int, cause: str) -> RunError:
    if "quota" in cause.lower():
        return RunError(f"The project has no quota for a {request.type} here: {cause}")
    if "capacity" in cause.lower():
        return Lost(f"{gcloud.zone} has no capacity for a {request.type} now.")
    kind = Lost if code in _PASSING_CODES else RunError
    return kind(f"The request for {gcloud.name} failed: {cause}")


def create(gcloud: Gcloud, request: Request) -> None:
    log.info("Creating %s, a %s. It is billed from when it is ready.", gcloud.name, request.type)
    common = [f"--accelerator-type={request.type}", f"--labels={LABEL}={OWNER}"]
    common += ["--spot"] * request.spot
    try:
        if request.queued:
            expiry = f"--valid-until-duration={max(round(gcloud.wait_seconds), 1)}s"
            node, runtime = f"--node-id={gcloud.name}", f"--runtime-version={request.runtime}"
            gcloud.tpus(QUEUE, "create", gcloud.name, node, runtime, expiry, *common)
        else:
            gcloud.tpus(VM, "create", gcloud.name, f"--version={request.runtime}", *common)
    except GcloudError as error:
        code = re.search(r'"code": (\d+)', error.output)
        cause = " ".join(error.output.split())
        raise _refusal(gcloud, request, int(code[1]) if code else 0, cause) from None


def await_ready(gcloud: Gcloud, request: Request) -> None:
    """Raises `Lost` if the cloud took the VM, and `RunError` if a person did."""
    unsettled_polls = 0
    for seen in _sightings(gcloud):
        if seen.phase is Phase.READY or gcloud.dry_run:
            return
        if seen.phase is Phase.FAILED:
            code, cause = seen.error.get("code", 0), seen.error.get("message", "no cause is given")
            raise _refusal(gcloud, request, code, cause)
        unsettled_polls += seen.phase is Phase.UNSETTLED
        # A deletion by hand shows only DELETING, and a spot VM cannot be stopped by hand.
        vanished = seen.phase is Phase.ABSENT and unsettled_polls > 0
        is_out = seen.state == "STOPPED" or unsettled_polls > _MOST_UNSETTLED_SPOT_POLLS
        if seen.phase is Phase.LOST or (request.spot and (vanished or is_out)):
            raise Lost(f"{gcloud.name} is {seen}.")
        if seen.phase in (Phase.ABSENT, Phase.WITHDRAWN, Phase.UNUSABLE):
            raise RunError(f"{gcloud.name} is {seen}. That is no pre-emption, so it stays so.")


def delete(gcloud: Gcloud) -> None:
    """Returns when the VM and its request are gone. A request left behind blocks the name."""
    by_request = (QUEUE, "delete", gcloud.name, "--force", "--quiet")  # It takes its VM along.
    directly = (VM, "delete", gcloud.name, "--quiet")
    if gcloud.dry_run:
        gcloud.tpus(*by_request)
        gcloud.tpus(*directly)
    failures = 0
    for seen in _sightings(gcloud):
        if seen.phase is Phase.DELETING:
            continue
        if seen.phase is Phase.ABSENT:
            return
        try:
            gcloud.tpus(*(by_request if seen.is_queued else directly))
            if look(gcloud).phase is Phase.ABSENT:
                return
        except GcloudError as error:
            # The API may refuse until a change that is under way is complete.
            failures += not seen.state.endswith("ING")
            if failures == _MOST_FAILED_DELETIONS:
                raise
            log.warning("%s is %s, and not deleted yet: %s", gcloud.name, seen, error)
