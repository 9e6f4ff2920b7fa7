"""The launcher's commands, as the tests type them."""

from launch import tpu
from tests.launch.fake_gcloud import QUEUE, VM
from tests.support import train_arguments

BUCKET_RUN = "gs://objects-only/run"


def call(cloud, verb, *arguments):
    return tpu.main([verb, *cloud.flags, *arguments])


def launch(cloud, *options, workdir="run", **settings):
    return call(
        cloud,
        "run",
        *cloud.on_cpu,
        *options,
        "--",
        *train_arguments(workdir, **{"frames": 48} | settings),
    )


def launch_and_delete(cloud, *options, **settings):
    return launch(cloud, "--delete_when_done", *options, **settings)


def is_empty(cloud):
    return cloud.read(VM) is cloud.read(QUEUE) is None
