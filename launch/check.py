"""Runs on each worker, in the job's environment, and fails if the job could not work there."""

import os
import sys
import tempfile
import uuid

import jax

from blade_tpu.storage import files


def check_devices(platform: str, cores: int) -> None:
    found = jax.default_backend(), jax.local_device_count()
    if found != (platform, cores):
        sys.exit(f"JAX sees {found[1]} {found[0]} device(s), not {cores} {platform}.")


def _try_writing(workdir: str) -> None:
    folder = files.folder_path(workdir)
    if files.is_remote(folder):
        # One object, beside every run. The VM's role may not ask about the bucket itself.
        bucket = "/".join(workdir.split("/")[:3])
        probe = files.folder_path(f"{bucket}/blade-probe-{uuid.uuid4().hex}")
        files.write_whole(probe, b"probe")
        probe.unlink()
    else:
        nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
        tempfile.TemporaryFile(dir=nearest).close()


def check_writable(workdir: str) -> None:
    try:
        _try_writing(workdir)
    except Exception as error:  # A bucket's client has errors that are no OSError.
        sys.exit(f"--workdir: the VM cannot write to {workdir}: {error}")


if __name__ == "__main__":
    check_devices(sys.argv[1], int(sys.argv[2]))
    check_writable(sys.argv[3])
