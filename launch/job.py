"""What to run and what to send along, all checked before anything costs money."""

import dataclasses
import io
import pathlib
import re
import tarfile
import time
from collections.abc import Sequence

from blade_tpu.cli import flagfiles, flags, settings, sweep, train
from blade_tpu.errors import InputError
from launch.worker import CODE

ROOT = pathlib.Path(__file__).resolve().parents[1]
_SET_BY_LAUNCHER = ("platform", "num_hosts", "coordinator", "host_index")
_CORES_PER_HOST = 8


@dataclasses.dataclass(frozen=True)
class Hardware:
    runtime: str
    hosts: int
    cores_per_host: int
    platform: str


@dataclasses.dataclass(frozen=True)
class Job:
    """A checked command.

    Attributes:
        arguments: Of `blade`, with flagfiles expanded.
        workdir: Where the results go.
        inputs: The user's maze and plugin files, by their name in the archive.
    """

    arguments: list[str]
    workdir: str
    inputs: dict[str, pathlib.Path]


def hardware(
    kind: str, runtime: str | None, hosts: int | None, cores: int | None, platform: str
) -> Hardware:
    if known := re.fullmatch(r"v[23]-(\d+)", kind):
        size = int(known[1])
        if size not in (8, 32, 64, 128, 256, 512, 1024, 2048):
            raise InputError(
                f"--type={kind} does not exist. Use v2-8, v3-8, or a pod such as v3-32."
            )
        runtime = runtime or "tpu-ubuntu2204-base"
        return Hardware(
            runtime, hosts or size // _CORES_PER_HOST, cores or _CORES_PER_HOST, platform
        )
    if not (re.fullmatch(r"v\w+-\d+", kind) and runtime):
        raise InputError(
            f"--type={kind} is not a v2 or v3 type. For another generation, name its --runtime."
        )
    return Hardware(runtime, hosts or 1, cores or 4, platform)


def checked(command: Sequence[str], machine: Hardware) -> Job:
    from blade_tpu.tools import grid
    from blade_tpu.training import assembly, placement

    if not command or command[0] not in ("train", "sweep"):
        raise InputError("Name the job after --, as in: -- train --workdir=gs://BUCKET/RUN")
    arguments = flagfiles.expand(command[1:])
    values = flags.parse((train if command[0] == "train" else sweep).options(arguments), arguments)
    for name in _SET_BY_LAUNCHER:
        if values[name] is not None:
            raise InputError(f"--{name} is set by the launcher. Leave it out of the job's flags.")
    if values.get("jobs", 1) > 1:
        raise InputError("--jobs must be 1: one process at a time holds a TPU. Use --shard.")
    single = {name: (value,) for name, value in settings.typed_in(values).items()}
    configs = grid.configs(single if command[0] == "train" else settings.axes_in(values))
    points = [config.typed for config in configs]
    for config in configs:
        on_pod = assembly.checked(config.replace(num_hosts=machine.hosts))
        placement.learners_per_host(on_pod, machine.cores_per_host)

    inputs: dict[str, pathlib.Path] = {}
    for name in ("maze_file", "plugin"):
        typed = dict.fromkeys(point[name] for point in points if name in point)
        paths = {text: pathlib.Path(text).expanduser() for text in typed}
        sent = {
            text: f"inputs/{name}/{index}/{path.name}"
            for index, (text, path) in enumerate(paths.items())
            if path.is_file()
        }
        inputs |= {there: paths[text] for text, there in sent.items()}
        if sent:  # The last value of a flag wins.
            arguments.append(
                f"--{name}=" + ",".join(f"{CODE}/{sent[t]}" if t in sent else t for t in typed)
            )
    arguments += [f"--platform={machine.platform}", f"--num_hosts={machine.hosts}"]
    return Job([command[0], *arguments], values["workdir"], inputs)


def archive(job: Job, packages: Sequence[str]) -> bytes:
    """Only the code and the job's own files, so that no stray credential is uploaded."""
    code = [
        *ROOT.glob("blade_tpu/**/*.py"),
        *ROOT.glob("blade_tpu/envs/maze/layouts/*.txt"),
        ROOT / "launch/worker.py",
        ROOT / "launch/check.py",
    ]
    paths = {str(path.relative_to(ROOT)): path for path in code} | job.inputs
    contents = {name: path.read_bytes() for name, path in paths.items()}
    contents["requirements.txt"] = "".join(f"{line}\n" for line in packages).encode()
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for name, content in contents.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mtime = len(content), time.time()
            tar.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()
