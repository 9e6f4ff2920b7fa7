"""Failed requests, and the lease, with the real client."""

import itertools
import threading
import time

import google.auth.exceptions
import numpy as np
import pytest

from blade_tpu.errors import InputError, RunError
from blade_tpu.storage import bucket as bucket_paths
from blade_tpu.storage import bucket_client, checkpoints, files, lease, lock
from blade_tpu.storage.orbax_files import Label
from tests.support import wait_until


def failing(status, count):
    statuses = itertools.repeat(status, count)
    return lambda method, name: next(statuses, None)


@pytest.mark.parametrize("status", [408, 429, 500, 502, 503, 504])
def test_a_request_is_repeated_until_it_works(bucket, remote, status):
    bucket.fault = failing(status, 3)
    files.write_whole(remote / "a", b"content")
    assert bucket.objects == {"run/a": b"content"}


def test_five_minutes_are_sat_out_and_an_endless_outage_is_not(bucket, remote, monkeypatch):
    class Clock:
        now = 0.0

        def monotonic(self):
            return self.now

        def sleep(self, seconds):
            self.now += seconds

    clock = Clock()
    monkeypatch.setattr(bucket_paths, "time", clock)
    monkeypatch.setattr(bucket_paths, "LONGEST_PAUSE_SECONDS", 8)
    bucket.fault = lambda method, name: 503 if clock.now < 300 else None
    files.write_whole(remote / "a", b"content")
    assert bucket.objects == {"run/a": b"content"}
    bucket.fail_with(503)
    with pytest.raises(RunError, match="Gave up after 600 s"):
        (remote / "a").read_bytes()


@pytest.mark.parametrize("status", [401, 403])
def test_a_refusal_is_one_line_at_once(bucket, remote, status):
    bucket.fail_with(status)
    with pytest.raises(RunError, match=r"\A.*gs://fake-bucket/run/a.*objectAdmin.*\Z"):
        files.write_whole(remote / "a", b"")
    assert len(bucket.log) == 1


def test_a_missing_bucket_is_named(bucket):
    folder = files.folder_path("gs://misspelt/run")
    with (
        pytest.raises(InputError, match=r"bucket of gs://misspelt/.* not exist"),
        lock.hold(folder),
    ):
        pass


def test_credentials_that_could_not_be_renewed_are_an_outage_only_without_a_network(
    bucket, remote, monkeypatch
):
    class Expired:
        valid, cause = False, google.auth.exceptions.TransportError()

        def refresh(self, _):
            raise google.auth.exceptions.RefreshError("failed") from self.cause

    monkeypatch.setattr(bucket_client._client().credentials, "credentials", Expired())
    with pytest.raises(bucket_client.Outage):
        bucket_client.read(str(remote))
    Expired.cause = None
    with pytest.raises(RunError, match="logged in"):
        bucket_client.read(str(remote))


@pytest.mark.parametrize("status", [503, 403])
def test_an_unreachable_checkpoint_is_not_damaged(bucket, remote, monkeypatch, status):
    for step in (1, 2):
        checkpoints.save(remote, Label(step), {"step": np.array(step)}, keep=2)
    before = dict(bucket.objects)
    monkeypatch.setattr(bucket_paths, "PATIENCE_SECONDS", 0.2)
    bucket.fault = lambda method, name: status if "checkpoints/2/d/" in name else None
    with pytest.raises(RunError, match="Could not read"):
        checkpoints.restore(remote, set_aside=True)
    assert bucket.objects == before


def test_every_change_may_lose_its_first_answer(bucket, remote):
    def first_time(method, name):
        return 503 if method != "GET" and (method, name, 503) not in bucket.log else None

    bucket.fault_after = first_time
    with lock.hold(remote):
        for step in (1, 2):
            checkpoints.save(remote, Label(step), {"step": np.array(step)}, keep=1)
    assert checkpoints.restore(remote, set_aside=True) == {"step": 2}
    assert all(name.startswith("run/checkpoints/2/") for name in bucket.objects)


def test_a_lease_keeps_a_second_process_out_until_it_goes_stale(bucket, remote):
    with lock.hold(remote), pytest.raises(InputError, match="another process"), lock.hold(remote):
        pass
    assert not bucket.objects
    bucket.put("run/lease", b"left by a pre-empted VM")
    with lock.hold(remote):
        assert b"pre-empted" not in bucket.objects["run/lease"]


def test_of_two_that_start_together_one_gets_the_lease(bucket, remote):
    bucket.fault = lambda method, name: bucket.put(name, b"rival") if method == "POST" else None
    with pytest.raises(InputError, match="another process"), lock.hold(remote):
        pass
    assert bucket.objects == {"run/lease": b"rival"}


def test_a_lease_outlives_an_outage_that_a_newcomer_also_waits_through(bucket, remote):
    with lock.hold(remote):
        threading.Timer(0.2, bucket.fail_with, [503]).start()
        threading.Timer(4 * lease.RENEWAL_SECONDS, bucket.fail_with, [None]).start()
        with pytest.raises(InputError, match="another process"), lock.hold(remote):
            pass
        renewed = bucket.objects["run/lease"]
        wait_until(lambda: bucket.objects["run/lease"] != renewed, timeout=5)


def test_a_write_that_waited_while_the_lease_was_lost_never_lands(bucket, remote):
    def take_over():
        bucket.put("run/lease", b"new owner")
        bucket.fail_with(None)

    with lock.hold(remote):
        bucket.fail_with(503)
        threading.Timer(3 * lease.RENEWAL_SECONDS, take_over).start()
        with pytest.raises(RunError, match="taken over"):
            files.write_whole(remote / "metrics.jsonl", b"stale")
    assert bucket.objects == {"run/lease": b"new owner"}


def test_letting_go_does_not_wait_for_an_outage(bucket, remote):
    with lock.hold(remote):
        bucket.fail_with(503)
        began = time.monotonic()
    assert time.monotonic() - began < 5
