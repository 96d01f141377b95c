"""Remote mirrors: credentials, files without a checksum, and CA bundles."""

import base64
import http.server
import shutil
import socket
import ssl
import subprocess
import threading
import traceback
from pathlib import Path

import pandas as pd
import pytest
from generated import generate_plays_and_tags

from tagrec_cli import TagrecError
from tagrec_cli.datasets import DATASETS, fetch
from tagrec_cli.datasets.context_aware import COMODA_CODES
from tagrec_cli.datasets.source import matches_signature
from tagrec_cli.io.data_spec import DataSpec

SECRET = "hunter2"
PREPARE = "prepare", "--config", "comoda_context"
CACHED_FILE = Path("cache/raw/ldos-comoda/LDOS-CoMoDa.csv")
SIGN_IN_PAGE = b"<!DOCTYPE html>\n<title>Sign in</title>\n<p>userID, itemID, rating</p>\n"
ERROR_BODIES = [
    SIGN_IN_PAGE,
    b'{"error": "no userID"}',
    b"401 Unauthorized\n",
    b"Enter your userID\n",
    b"",
]
VALID_HEADS = {
    "mult.dat": b"63 1:2 1666:1 132:1\n",
    "ratings.dat": b"1::1193::5::978300760\n",
    "movies.dat": b"1::Toy Story (1995)::Animation|Comedy\n",
    "users.dat": b"1::F::1::10::48067\n",
    "ratings.csv": b"userId,movieId,rating,timestamp\r\n",
    "tags.csv": b"userId,movieId,tag,timestamp\r\n",
    "movies.csv": b"movieId,title,genres\r\n",
    "LDOS-CoMoDa.csv": b'\xef\xbb\xbf"itemID";"userID";"rating";"age"\r\n',
    "LDOS-CoMoDa.xls": b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1",
}


def build_comoda_csv():
    plays = generate_plays_and_tags()[0]
    ratings = pd.DataFrame(
        {"userID": plays["user"], "itemID": plays["item"], "rating": plays["value"]}
    )
    return ratings.assign(**dict.fromkeys(COMODA_CODES, 1)).to_csv(index=False).encode()


class MirrorHandler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers["Authorization"]))
        self.send_response(self.server.status)
        self.send_header("Location", self.path)  # read only with a redirect status
        self.send_header("Content-Length", str(len(self.server.body)))
        self.end_headers()
        self.wfile.write(self.server.body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def mirror(monkeypatch):
    """A loopback server that answers every request with its `status` and `body`."""
    with http.server.HTTPServer(("127.0.0.1", 0), MirrorHandler) as server:
        server.address = f"127.0.0.1:{server.server_port}"
        server.status = 200
        server.body = build_comoda_csv()
        server.requests = []
        monkeypatch.setenv("TAGREC_MIRROR", f"http://{server.address}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr("tagrec_cli.datasets.download.RETRY_DELAY_SECONDS", (0,))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def tls_mirror(mirror, monkeypatch):
    """The same server over TLS, with the self-signed certificate `mirror.pem`."""
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    command = (
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=mirror "
        "-keyout mirror.key -out mirror.pem"
    )
    subprocess.run(
        [*command.split(), "-addext", "subjectAltName=IP:127.0.0.1"],
        check=True,
        capture_output=True,
    )
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain("mirror.pem", "mirror.key")

    def accept_with_tls():
        connection, address = mirror.socket.accept()
        return context.wrap_socket(connection, server_side=True), address

    mirror.get_request = accept_with_tls
    monkeypatch.setenv("TAGREC_MIRROR", f"https://user:{SECRET}@{mirror.address}")
    monkeypatch.delenv("REQUESTS_CA_BUNDLE", raising=False)
    monkeypatch.delenv("CURL_CA_BUNDLE", raising=False)
    return mirror


@pytest.fixture
def closed_address():
    """A loopback address that refuses connections."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved.getsockname()[1]}"


def capture_failure(caplog):
    """Return the traceback and the log of a download that fails."""
    caplog.set_level("INFO")
    download_spec = DATASETS["ldos-comoda"].get_download_spec(DataSpec(dataset="ldos-comoda"))
    with pytest.raises(TagrecError) as failure:
        fetch.fetch_files("ldos-comoda", download_spec)
    return "".join(traceback.format_exception(failure.value)) + caplog.text


def test_credentials_are_sent_and_appear_in_no_output(mirror, tagrec, monkeypatch, tmp_path):
    monkeypatch.setenv(
        "TAGREC_MIRROR", f"http://user:{SECRET}@{mirror.address}/data/?token={SECRET}"
    )
    train = "train", "--config", "comoda_context", "--set", "models=[mean]", "--out", "run"
    outputs = [
        tagrec(*train),
        tagrec("report", "run"),
        tagrec("info"),
        tagrec("info", "ldos-comoda"),
    ]

    authorization = "Basic " + base64.b64encode(f"user:{SECRET}".encode()).decode()
    assert mirror.requests == [(f"/data/ldos-comoda/LDOS-CoMoDa.csv?token={SECRET}", authorization)]
    assert (
        f"Downloading http://***@{mirror.address}/data/ldos-comoda/LDOS-CoMoDa.csv?***"
        in outputs[0].err
    )
    assert not [output for output in outputs if SECRET in output.out + output.err]
    assert not [
        path
        for path in tmp_path.rglob("*")
        if path.is_file() and SECRET.encode() in path.read_bytes()
    ]


@pytest.mark.parametrize(
    ("status", "expected"),
    [
        (200, "sign-in page"),
        (302, "TooManyRedirects"),
        (401, "401 Unauthorized"),
        (404, "404"),
        (503, "503"),
    ],
)
def test_a_bad_response_does_not_expose_credentials(mirror, monkeypatch, caplog, status, expected):
    monkeypatch.setenv("TAGREC_MIRROR", f"http://user:{SECRET}@{mirror.address}?token={SECRET}")
    mirror.status = status
    mirror.body = SIGN_IN_PAGE
    output = capture_failure(caplog)
    assert expected in output
    assert SECRET not in output


def test_a_checksum_mismatch_does_not_expose_credentials(mirror, tagrec, monkeypatch):
    monkeypatch.setenv("TAGREC_MIRROR", f"http://user:{SECRET}@{mirror.address}")
    message = tagrec("prepare", "--config", "lastfm_bprt", status=1).err
    assert "checksum" in message
    assert SECRET not in message


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("http://user:{secret}@{address}?token={secret}", "refused"),
        ("HTTP://user:{secret}@{address}", "refused"),
        ("http://user:{secret}/x@{address}", "is invalid"),
        ("http://user:{secret}€@{address}", "is invalid"),
        ("ftp://user:{secret}@{address}", "neither a directory nor"),
        ("user:{secret}@{address}", "neither a directory nor"),
    ],
)
def test_a_bad_url_does_not_expose_credentials(
    mirror, closed_address, monkeypatch, caplog, template, expected
):
    monkeypatch.setenv("TAGREC_MIRROR", template.format(secret=SECRET, address=closed_address))
    output = capture_failure(caplog)
    assert expected in output
    assert SECRET not in output


@pytest.mark.parametrize(("suffix", "expected"), [("", "ProxyError"), ("/x", "is invalid")])
def test_a_bad_proxy_does_not_expose_credentials(
    mirror, closed_address, monkeypatch, caplog, suffix, expected
):
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.delenv("NO_PROXY", raising=False)
    monkeypatch.setenv("http_proxy", f"http://user:{SECRET}{suffix}@{closed_address}")
    output = capture_failure(caplog)
    assert expected in output
    assert SECRET not in output


def test_every_file_without_a_checksum_has_a_signature():
    specs = [DataSpec(dataset=name) for name in DATASETS] + [
        DataSpec(dataset="citeulike-a", words=True)
    ]
    download_specs = [
        DATASETS[spec.dataset].get_download_spec(spec)
        for spec in specs
        if DATASETS[spec.dataset].get_download_spec
    ]
    signatures = {
        name: download_spec.signatures[name]
        for download_spec in download_specs
        for file_set in download_spec.list_file_sets()
        for name, checksum in file_set.items()
        if checksum is None
    }
    assert signatures.keys() == VALID_HEADS.keys()
    for name, signature in signatures.items():
        assert matches_signature(VALID_HEADS[name], signature), name
        assert not [body for body in ERROR_BODIES if matches_signature(body, signature)], name


def test_a_sign_in_page_is_not_cached(mirror, tagrec):
    mirror.body = SIGN_IN_PAGE
    assert "sign-in page" in tagrec(*PREPARE, status=1).err
    assert not list(CACHED_FILE.parent.iterdir())


def test_a_cached_sign_in_page_is_replaced(mirror, tagrec):
    CACHED_FILE.parent.mkdir(parents=True)
    CACHED_FILE.write_bytes(SIGN_IN_PAGE)
    tagrec(*PREPARE)
    tagrec(*PREPARE)
    assert CACHED_FILE.read_bytes() == mirror.body
    assert len(mirror.requests) == 1


def test_a_cached_sign_in_page_is_reported_without_a_mirror(tagrec):
    CACHED_FILE.parent.mkdir(parents=True)
    CACHED_FILE.write_bytes(SIGN_IN_PAGE)
    message = tagrec(*PREPARE, status=2).err
    assert f"{CACHED_FILE} is ignored" in message
    assert "ask its authors" in message


def test_a_utf16_copy_in_the_cache_is_used(mirror, tagrec):
    CACHED_FILE.parent.mkdir(parents=True)
    CACHED_FILE.write_text(mirror.body.decode(), encoding="utf-16")
    tagrec(*PREPARE)
    assert not mirror.requests


@pytest.mark.parametrize("variable", ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"])
@pytest.mark.parametrize("bundle", ["absent.pem", "invalid.pem"])
def test_an_invalid_ca_bundle_is_reported(tls_mirror, tagrec, monkeypatch, variable, bundle):
    Path("invalid.pem").write_text("not a certificate")
    monkeypatch.setenv(variable, bundle)
    message = tagrec(*PREPARE, status=2).err
    assert f"Cannot load the CA bundle {variable}={bundle}" in message
    assert "trying again" not in message
    assert not tls_mirror.requests


def test_a_private_certificate_needs_its_ca_bundle(tls_mirror, tagrec, monkeypatch):
    message = tagrec(*PREPARE, status=1).err
    assert "certificate is not trusted" in message
    assert SECRET not in message
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", "mirror.pem")
    tagrec(*PREPARE)
    assert CACHED_FILE.read_bytes() == tls_mirror.body
