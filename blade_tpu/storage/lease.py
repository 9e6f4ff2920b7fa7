"""A bucket's lock. The owner keeps rewriting an object, and a newcomer watches it."""

import contextlib
import functools
import math
import threading
import time
import uuid

from blade_tpu.errors import RunError
from blade_tpu.log import log
from blade_tpu.storage import bucket, bucket_client

RENEWAL_SECONDS = 15.0
_LOOKS = 45  # A lease is stale once this many looks, over three renewals, find no change.


class Lease:
    """Every write names the generation that it replaces, so two owners cannot both succeed."""

    def __init__(self, path: bucket.BucketPath) -> None:
        self._folder, self._url = path.parent, str(path)
        self._owner = uuid.uuid4().hex.encode()
        self._renewed_at = -math.inf
        self._renewing = threading.Lock()
        self._released = threading.Event()

    def acquire(self) -> bool:
        """Returns False if a live process holds the folder."""
        generation = bucket.patiently(self._generation)
        if generation:
            log.info("Waiting %g s to see whether %s is in use.", 3 * RENEWAL_SECONDS, self._folder)
        for _ in range(_LOOKS):  # Counts answers, not time: in an outage the owner cannot renew.
            if not generation:
                break
            time.sleep(3 * RENEWAL_SECONDS / _LOOKS)
            earlier, generation = generation, bucket.patiently(self._generation)
            if generation not in (0, earlier):
                return False
        with contextlib.suppress(FileExistsError):  # A rival's write, or a retry of our own.
            bucket.patiently(functools.partial(self._write, generation))
        if not bucket.patiently(self._is_ours):
            return False
        bucket.guards[self._folder] = self._confirm
        threading.Thread(target=self._keep_renewing, name="lease", daemon=True).start()
        return True

    def release(self) -> None:
        """Does not wait for an outage to end: a lease that stays goes stale."""
        self._released.set()
        bucket.guards.pop(self._folder, None)
        with self._renewing, contextlib.suppress(RunError):
            if self._is_ours():
                bucket_client.delete(self._url)

    def _generation(self) -> int:
        try:
            return int(bucket_client.entries(self._url)[0].get("generation", 0))
        except FileNotFoundError:
            return 0

    def _is_ours(self) -> bool:
        try:
            return bucket_client.read(self._url).startswith(self._owner)
        except FileNotFoundError:
            return False

    def _write(self, generation: int) -> None:
        now = time.time()  # Unlike the monotonic clock, it runs while the machine sleeps.
        bucket_client.write(self._url, b"%s %f" % (self._owner, now), generation)
        self._renewed_at = now

    def _confirm(self) -> None:
        """Renews the lease if that is due. Raises unless the folder is still ours."""
        with self._renewing:
            if self._released.is_set():
                raise RunError(f"The run in {self._folder} has ended.")
            while not 0 <= time.time() - self._renewed_at < RENEWAL_SECONDS:
                generation = self._generation()
                if not self._is_ours():
                    raise RunError(
                        f"Another process has taken over {self._folder}, so this one stops."
                    )
                with contextlib.suppress(FileExistsError):  # The next turn sees who wrote.
                    self._write(generation)

    def _keep_renewing(self) -> None:
        while not self._released.wait(RENEWAL_SECONDS / 5):
            with contextlib.suppress(Exception):  # The next write meets it too, and reports it.
                self._confirm()
