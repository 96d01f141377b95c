"""Downloading one file atomically, with verification and retries."""

import hashlib
import http.client
import os
import ssl
import time
from collections.abc import Iterator
from pathlib import Path

import requests

from tagrec_cli.datasets.source import SIGNATURE_BYTES, SIGNATURE_MISMATCH, matches_signature
from tagrec_cli.support import progress, threads
from tagrec_cli.support.errors import InputError, TagrecError
from tagrec_cli.support.files import open_atomic
from tagrec_cli.support.messages import log
from tagrec_cli.support.urls import redact_url

TIMEOUT_SECONDS = 30  # for connecting, and between received bytes
RETRY_DELAY_SECONDS = (1, 3, 9)
CHUNK_BYTES = 1 << 16
CA_BUNDLE_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")  # in requests' order of precedence


class NotOnServerError(TagrecError):
    """The server responded with HTTP 403 or 404."""


class _TransientError(TagrecError):
    """The download failed, but a retry may succeed."""


def download_file(url: str, path: Path, checksum: str | None, signature: bytes | None) -> str:
    """Save `url` as `path` and return its SHA-256, retrying after transient errors.

    The content must match `checksum` and `signature`, if they are provided.
    """
    log.info(f"Downloading {redact_url(url)}")
    for delay in RETRY_DELAY_SECONDS:
        try:
            return _download_once(url, path, checksum, signature)
        except _TransientError:
            log.info(f"The download failed; trying again in {delay} s.")
            time.sleep(delay)
    return _download_once(url, path, checksum, signature)


def _download_once(url: str, path: Path, checksum: str | None, signature: bytes | None) -> str:
    """Make one attempt of `download_file`. `path` is written only if verification succeeds."""
    digest = hashlib.sha256()
    head = b""
    with open_atomic(path) as file:
        for chunk in _stream_response(url, path):
            threads.check_interrupt()
            digest.update(chunk)
            head += chunk[: SIGNATURE_BYTES - len(head)]
            file.write(chunk)
        if not matches_signature(head, signature):
            raise TagrecError(f"{redact_url(url)} {SIGNATURE_MISMATCH}. {_format_advice(path)}")
        if checksum not in (None, digest.hexdigest()):
            raise TagrecError(
                f"{redact_url(url)} is not the expected release, whose SHA-256 checksum is "
                f"{checksum}. It may be a sign-in page or a new release. {_format_advice(path)} "
                "To use a new release instead, download it and name its files under "
                "data.interactions and data.tags."
            )
    return digest.hexdigest()


def _stream_response(url: str, path: Path) -> Iterator[bytes]:
    """Yield the body of `url` in chunks. `path` names the progress bar and appears in errors."""
    try:
        with requests.get(url, stream=True, timeout=TIMEOUT_SECONDS) as response:
            response.raise_for_status()
            content_length = response.headers.get("Content-Length", "")
            total_bytes = int(content_length) if content_length.isdecimal() else None
            with progress.create_bar(path.name, total_bytes, "B") as bar:
                for chunk in response.iter_content(CHUNK_BYTES):
                    yield chunk
                    bar.update(len(chunk))
    except (OSError, ValueError) as error:  # requests raises these as well as its own subclasses
        # The original message has the URL of the request, a redirect or the proxy, with its
        # credentials.
        raise _translate_error(error, url, path) from None


def _translate_error(error: Exception, url: str, path: Path) -> TagrecError:
    """Classify an `error` that requests raised, and describe it without quoting its message."""

    def format_message(reason: str) -> str:
        return f"The download of {redact_url(url)} failed: {reason}. {_format_advice(path)}"

    error_name = type(error).__name__
    if isinstance(error, requests.HTTPError):
        status = error.response.status_code
        message = format_message(f"HTTP {status} {http.client.responses.get(status, 'error')}")
        if status in (403, 404):
            return NotOnServerError(message)
        if status in (408, 429) or status >= 500:
            return _TransientError(message)
        return TagrecError(message)
    if isinstance(error, ValueError):
        reason = f"the URL, or that of a redirect or the proxy, is invalid ({error_name})"
        return TagrecError(format_message(reason))

    cause = _find_system_error(error)
    if isinstance(cause, ssl.SSLCertVerificationError):
        reason = f"the server's certificate is not trusted ({cause.verify_message})"
        return TagrecError(format_message(reason))
    # requests reports a missing CA bundle as a plain OSError, and an unreadable one as an SSLError.
    if cause is error or isinstance(error, requests.exceptions.SSLError):
        problem = _check_ca_bundle()
        if problem:
            return InputError(problem)
    return _TransientError(format_message(f"{error_name} ({cause})" if cause else error_name))


def _find_system_error(error: BaseException | None) -> OSError | None:
    """Return the socket, TLS or file error that requests and urllib3 wrapped. It has no URL."""
    while error is not None:
        if isinstance(error, OSError) and not isinstance(error, requests.RequestException):
            return error
        error = error.__context__
    return None


def _check_ca_bundle() -> str | None:
    """Return an error message if the CA bundle that the environment selects cannot be loaded."""
    variable = next(filter(os.environ.get, CA_BUNDLE_VARIABLES), None)
    if variable is None:
        return None
    bundle = os.environ[variable]
    try:
        if not Path(bundle).is_dir():
            ssl.create_default_context(cafile=bundle)
    except OSError as error:
        return (
            f"Cannot load the CA bundle {variable}={bundle}: {error.strerror}. "
            "Set it to a file of PEM certificates, or unset it."
        )
    return None


def _format_advice(path: Path) -> str:
    return (
        f"Get a copy of {path.name} another way and save it as {path}, "
        f"or set TAGREC_MIRROR to a directory or URL that has {path.parent.name}/{path.name}."
    )
