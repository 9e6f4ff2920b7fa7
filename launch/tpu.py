"""The verbs of `launch/tpu.sh`."""

import contextlib
import pathlib
import re
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from blade_tpu.cli import flags
from blade_tpu.cli.flags import Option
from blade_tpu.cli.main import exit_status, show_messages
from blade_tpu.errors import InputError, RunError, suggestion
from blade_tpu.log import log
from launch import interrupts, packages, remote, results, states, vm
from launch import job as jobs
from launch.gcloud import Gcloud, GcloudError
from launch.release import release
from launch.states import Phase
from launch.supervisor import Launch

Values = dict[str, Any]


def _matching(pattern: str, wording: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(wording)
        return text

    return parse


def _seconds(text: str) -> float:
    if not 0 <= flags.number(text) <= 1e7:
        raise ValueError("from 0 to 1e7")
    return flags.number(text)


_NAME = _matching(
    r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?",
    "lower-case letters, digits and hyphens, starting with a letter",
)
_ZONE = _matching(r"[a-z]+-[a-z]+\d+-[a-z]", "a zone such as europe-west4-a")
_COMMON = [
    Option("name", "The VM's name.", _NAME, required=True),
    Option("zone", "Its zone, such as europe-west4-a.", _ZONE, required=True),
    Option("project", "Its project. By default, gcloud's."),
    Option("dry_run", "Print every gcloud command, and call none.", bool),
    Option("gcloud", "The gcloud program.", default="gcloud"),
    Option("poll_seconds", "Time between looks at the VM.", _seconds, 30),
    Option("wait_seconds", "How long to wait for the VM, or for gcloud.", _seconds, 21_600),
]
_RESULTS = [
    Option("out", "Where fetched results go. By default, runs/NAME.", pathlib.Path),
    Option(
        "shared_folder", "The work folder is mounted on every worker and on this machine.", bool
    ),
]
_RUN = [
    Option("type", "v2-8, v3-8, a pod such as v3-32, or another with --runtime.", default="v3-8"),
    Option("spot", "Ask for a cheaper VM that can be pre-empted.", bool),
    Option("queued", "Wait in the queue for capacity.", bool),
    Option("watch", "Follow the job, and resume it on a new VM after a pre-emption.", bool),
    Option("retries", "How often --watch tries again.", flags.whole_number, 20),
    Option(
        "delete_when_done",
        "Watch, then fetch the results and delete the VM, unless it holds their only copy.",
        bool,
    ),
    Option(
        "jax_version",
        "By default, the one in --requirements.",
        _matching(r"\d[\w.]*", "a version such as 0.10.2"),
    ),
    Option("runtime", "The VM's software version. For v2 and v3, tpu-ubuntu2204-base."),
    Option("hosts", "Workers of a type other than v2 and v3. By default, 1.", flags.count),
    Option(
        "cores_per_host", "Devices that JAX must see on each: 8 for v2 and v3, else 4.", flags.count
    ),
    Option(
        "platform", "The platform that JAX must find.", _matching("tpu|cpu", "tpu or cpu"), "tpu"
    ),
    Option("python", "The Python that uv provides on the workers.", default=packages.PYTHON),
    Option(
        "requirements",
        "What the workers install. By default, launch/requirements-tpu.txt.",
        pathlib.Path,
    ),
    Option("coordinator", "HOST:PORT of worker 0, where hosts cannot find each other."),
]


def _out(values: Values) -> pathlib.Path:
    return pathlib.Path(values["out"] or f"runs/{values['name']}").expanduser().absolute()


def _remind(gcloud: Gcloud) -> None:
    command = ["launch/tpu.sh", "delete", f"--name={gcloud.name}", f"--zone={gcloud.zone}"]
    command += [f"--project={gcloud.project}"] if gcloud.project else []
    log.info("A ready VM is billed even when idle. To delete it: %s", shlex.join(command))


@contextlib.contextmanager
def _reminding(gcloud: Gcloud) -> Iterator[None]:
    """Prints the delete command on the way out, unless no VM of ours is known to be left."""
    try:
        yield
    finally:
        try:
            is_left = gcloud.dry_run or states.look(gcloud).phase is not Phase.ABSENT
        except InputError:
            is_left = False
        except RunError:
            is_left = True
        if is_left:
            _remind(gcloud)


def _require_ready(gcloud: Gcloud) -> None:
    seen = states.look(gcloud)
    if seen.phase is not Phase.READY and not gcloud.dry_run:
        raise RunError(f"{gcloud.name} is {seen}.")


def _require_bucket(gcloud: Gcloud, bucket: str) -> None:
    try:
        gcloud.call("storage", "buckets", "describe", bucket, "--format=value(name)")
    except GcloudError as error:
        if "storage.buckets.get" not in error.output:  # A role for objects alone is enough.
            raise


def _checked_launch(gcloud: Gcloud, values: Values) -> Launch:
    """Refuses whatever can be refused before a VM is billed."""
    machine = jobs.hardware(
        *(values[x] for x in ("type", "runtime", "hosts", "cores_per_host", "platform"))
    )
    job = jobs.checked(values["job"], machine)
    bucket = re.fullmatch(r"(gs://[a-z0-9][-\w.]+)/[^/].*", job.workdir)
    if "://" in job.workdir and not bucket:
        raise InputError(
            f"--workdir={job.workdir} is not a folder in a bucket. Use gs://BUCKET/RUN."
        )
    if (values["spot"] or machine.hosts > 1) and not (bucket or values["shared_folder"]):
        raise InputError(
            "--workdir must be a gs:// URL: pods share no disk, and a spot VM loses its own."
        )
    if values["shared_folder"] and not (bucket or job.workdir.startswith("/")):
        raise InputError("--shared_folder needs a --workdir that starts with /.")
    lines = packages.checked(values["requirements"], values["jax_version"], values["python"])
    if bucket:
        _require_bucket(gcloud, bucket[1])
    request = vm.Request(
        values["type"], machine.runtime, bool(values["spot"]), bool(values["queued"])
    )
    archive = jobs.archive(job, lines)
    return Launch(gcloud, request, machine, job, archive, values["python"], values["coordinator"])


def run(gcloud: Gcloud, values: Values) -> int:
    """Creates the VM, sets it up and starts the job that follows --, such as -- train ..."""
    deletes = values["delete_when_done"]
    if deletes:
        results.require_writable(_out(values))
    launch = _checked_launch(gcloud, values)

    def clean_up() -> bool:
        if not (deletes or launch.tenure.is_unused):
            return True
        out = _out(values) if values["out"] else results.unused_folder(_out(values))
        return release(launch, values["shared_folder"], out)

    with _reminding(gcloud):
        try:
            try:
                state = launch.run(values["watch"] or deletes, values["retries"])
            except Exception:
                clean_up()
                raise
            is_clean = clean_up()
        except KeyboardInterrupt:  # Also one that cuts the cleaning up short.
            if launch.tenure.has_started:
                log.info("The job and %s are left as they are.", gcloud.name)
            else:
                clean_up()
            raise
    if state != "running":
        log.info("The job %s.", "was stopped" if state == "stopped" else state)
    return int(state in ("failed", "stopped") or not is_clean)


def status(gcloud: Gcloud, values: Values) -> int:
    """Shows the state of the VM and of the job on each worker."""
    seen = states.look(gcloud)
    if not gcloud.dry_run:
        print(f"{gcloud.name}: {seen}")
    if seen.phase is Phase.READY or gcloud.dry_run:
        for found in remote.statuses(gcloud):
            print(f"job: {found['state']}" + (f" (exit {found['exit']})" if found["exit"] else ""))
    if seen.phase is not Phase.ABSENT:
        _remind(gcloud)
    return 0


def logs(gcloud: Gcloud, values: Values) -> int:
    """Shows the end of the workers' logs, with the progress last."""
    _require_ready(gcloud)
    if values["worker"] == "all":
        workers = list(range(len(remote.statuses(gcloud)) or 1))
    else:
        workers = [int(values["worker"])]
    print(remote.logs(gcloud, workers, values["lines"]), end="")
    return 0


def fetch(gcloud: Gcloud, values: Values) -> int:
    """Copies the results to this machine."""
    workdir = values["workdir"]
    if not (workdir and results.outlive_vm(workdir, values["shared_folder"])):
        _require_ready(gcloud)
    if not workdir:
        known = [found["workdir"] for found in remote.statuses(gcloud) if "workdir" in found]
        if not known and not gcloud.dry_run:
            raise InputError(f"{gcloud.name} has run no job. Name the results with --workdir.")
        workdir = known[0] if known else "WORKDIR"
    results.fetch(gcloud, workdir, values["shared_folder"], _out(values))
    return 0


def stop(gcloud: Gcloud, values: Values) -> int:
    """Makes the job save and exit. The VM is still billed, unless --delete_when_done watches."""
    _require_ready(gcloud)
    remote.stop(gcloud)
    _remind(gcloud)
    return 0


def delete(gcloud: Gcloud, values: Values) -> int:
    """Deletes the VM, its disk and its queued request, if this launcher created them."""
    states.look(gcloud)  # A wrong project or login is shown at once, not waited out.
    vm.delete(gcloud)
    log.info("%s is gone.", gcloud.name)
    return 0


_VERBS: dict[Callable[[Gcloud, Values], int], list[Option]] = {
    run: _RUN + _RESULTS,
    status: [],
    logs: [
        Option("worker", "Its number, or all.", _matching("[0-9]+|all", "a number or all"), "all"),
        Option("lines", "How many.", flags.count, 50),
    ],
    fetch: [Option("workdir", "The job's work folder. Needed once the VM is gone."), *_RESULTS],
    stop: [],
    delete: [],
}


def _dispatch(arguments: Sequence[str]) -> int:
    by_name = {verb.__name__: verb for verb in _VERBS}
    if not arguments or arguments[0] in ("-h", "--help"):
        print("usage: launch/tpu.sh VERB --name=NAME --zone=ZONE [--help] [--FLAG=VALUE ...]\n")
        print("\n".join(f"  {name:8}{verb.__doc__}" for name, verb in by_name.items()))
        return 0
    name, *rest = arguments
    if name not in by_name:
        raise InputError(f"{name!r} is not a verb. See --help.{suggestion(name, by_name)}")
    split = rest.index("--") if "--" in rest else len(rest)
    verb, options = by_name[name], _COMMON + _VERBS[by_name[name]]
    if {"-h", "--help"} & set(rest[:split]):
        print(flags.help_text(f"launch/tpu.sh {name}", verb.__doc__ or "", options))
        return 0
    values: Values = flags.parse(options, rest[:split]) | {"job": rest[split + 1 :]}
    settings = ("gcloud", "project", "zone", "name", "dry_run", "poll_seconds", "wait_seconds")
    gcloud = Gcloud(*(values[x] for x in settings))
    if gcloud.dry_run:
        print("# A dry run: these commands are not called.")
    log.disabled = bool(gcloud.dry_run)
    try:
        return verb(gcloud, values)
    except interrupts.Interrupted as interruption:
        return interruption.exit_status
    finally:
        log.disabled = False


def main(arguments: Sequence[str]) -> int:
    return exit_status(lambda: _dispatch(arguments))


if __name__ == "__main__":
    show_messages()
    interrupts.raise_on_signals()
    sys.exit(main(sys.argv[1:]))
