"""Ends the bill: deletes a launch's VM whenever its results are safe, or there are none."""

import pathlib

from blade_tpu.errors import RunError
from blade_tpu.log import log
from launch import remote, results, states, vm
from launch.supervisor import Launch


def release(launch: Launch, is_shared: bool, out: pathlib.Path) -> bool:
    """Stops the job, deletes the VM and fetches the results. Says whether all of that worked.

    It reports its own failures, so that they never hide why the launch ended.
    """
    gcloud, tenure, workdir = launch.gcloud, launch.tenure, launch.job.workdir
    if not tenure.is_ours:
        return True
    try:
        _secure_results(launch, is_shared, out)
    except (RunError, OSError) as error:
        log.error("%s is kept, as it may hold the only copy of %s: %s", gcloud.name, workdir, error)
        return False
    others = [x for x in tenure.earlier_folders - {workdir} if not results.outlive_vm(x, is_shared)]
    if others:
        log.warning("%s is kept, as earlier jobs left %s on it.", gcloud.name, ", ".join(others))
    is_done = bool(others) or _delete(launch)
    if tenure.has_started and results.outlive_vm(workdir, is_shared):
        try:  # Last, because this copy needs no VM.
            results.fetch(gcloud, workdir, is_shared, out)
        except (RunError, OSError) as error:
            log.error("Whatever the job wrote is in %s, but was not fetched: %s", workdir, error)
            return False
    return is_done


def _secure_results(launch: Launch, is_shared: bool, out: pathlib.Path) -> None:
    """Lets the job save, and copies what only the VM's disk holds."""
    gcloud, tenure, workdir = launch.gcloud, launch.tenure, launch.job.workdir
    if not (tenure.has_started or workdir in tenure.earlier_folders):
        return
    if results.outlive_vm(workdir, is_shared):
        try:
            if states.look(gcloud).phase is states.Phase.READY:
                remote.stop(gcloud)
        except RunError as error:
            log.warning("The job could not be asked to save. Its last checkpoint stays: %s", error)
        return
    seen = vm.settled(gcloud)
    if not gcloud.dry_run:
        if not seen.may_hold_files:
            return
        if seen.phase is not states.Phase.READY:
            raise RunError(f"It is {seen}.")
    remote.stop(gcloud)
    if gcloud.dry_run or workdir in remote.folders_in(remote.statuses(gcloud)):
        results.fetch(gcloud, workdir, is_shared, out)


def _delete(launch: Launch) -> bool:
    log.info("Deleting whatever there is of %s.", launch.gcloud.name)
    try:
        vm.delete(launch.gcloud)
    except RunError as error:
        log.error("%s could not be deleted: %s", launch.gcloud.name, error)
        return False
    log.info("Nothing is left of %s, so it is not billed.", launch.gcloud.name)
    return True
