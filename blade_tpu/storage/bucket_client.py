"""Single requests to Cloud Storage. Each takes a name literally, and says how it failed."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import aiohttp
import gcsfs.core
import gcsfs.retry
import google.auth.exceptions
import requests

from blade_tpu.errors import InputError, RunError

_TRY_AGAIN_STATUSES = {408, 429, *range(500, 600)}
_NETWORK_ERRORS = (
    aiohttp.ClientError,
    gcsfs.retry.ChecksumError,
    google.auth.exceptions.TransportError,
    requests.RequestException,
    TimeoutError,
)
_SLOWEST_BYTES_PER_SECOND = 100_000


class Outage(RunError):
    """A request failed, and may work later."""


class _Client(gcsfs.core.GCSFileSystem):
    """gcsfs without its own retries, which log tracebacks and cannot be called off."""

    _request = gcsfs.core.GCSFileSystem._request.__wrapped__


@functools.cache
def _client() -> _Client:
    # Other processes write here too, so a cached listing would be wrong.
    return _Client(use_listings_cache=False, consistency="md5", skip_instance_cache=True)


def _may_pass(error: BaseException | None) -> bool:
    return error is not None and (
        isinstance(error, _NETWORK_ERRORS)
        or getattr(error, "code", None) in _TRY_AGAIN_STATUSES
        or getattr(error, "retryable", False)
        or _may_pass(error.__cause__)  # gcsfs reports any failure to renew credentials as 401.
    )


@contextlib.contextmanager
def _explained(verb: str, url: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise FileNotFoundError(f"{url} does not exist.") from None
    except (FileExistsError, gcsfs.retry.GenerationMismatchError):
        raise FileExistsError(url) from None
    except Exception as error:  # gcsfs's errors have no common base.
        cause = str(error).strip().rpartition("\n")[2].rstrip(".") or type(error).__name__
        if _may_pass(error):
            raise Outage(f"Could not {verb} {url}: {cause}.") from error
        raise RunError(
            f"Could not {verb} {url}: {cause}. Check that you are logged in, and have "
            "roles/storage.objectAdmin on the bucket."
        ) from error


def entries(url: str) -> list[dict[str, Any]]:
    """What is in a folder, or else the object of this name. A folder exists by its objects."""
    with _explained("read", url):
        return _client().ls(url, detail=True)


def names_below(url: str) -> list[str]:
    """Every object in a folder and its subfolders, relative to it."""
    prefix = url.removeprefix("gs://") + "/"
    with _explained("read", url):
        names = _client().find(url)
    return [n.removeprefix(prefix) for n in names if n.startswith(prefix) and not n.endswith("/")]


def read(url: str) -> bytes:
    with _explained("read", url):
        return _client().cat_file(url)


def write(url: str, content: bytes, generation: int | None = None) -> None:
    """Raises FileExistsError unless the object is at `generation`, where 0 means absent."""
    try:
        with _explained("write", url):
            _client().pipe_file(
                url,
                content,
                chunksize=len(content) + 1,  # One request, so that a retry is whole.
                if_generation_match=generation,
                timeout=60 + len(content) / _SLOWEST_BYTES_PER_SECOND,
            )
    except FileNotFoundError:
        raise InputError(f"The bucket of {url} does not exist. Create it first.") from None


def delete(url: str) -> None:
    """The object may be gone already: an earlier try can work though its answer is lost."""
    with contextlib.suppress(FileNotFoundError), _explained("delete", url):
        _client().rm_file(url)
