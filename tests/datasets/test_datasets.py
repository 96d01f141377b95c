"""The built-in tag datasets' formats, and how their files are fetched."""

import functools
import hashlib
import http.server
import io
import ssl
import threading
import zipfile
from dataclasses import replace

import pytest

from tagrec_cli import InputError, TagrecError
from tagrec_cli.data.catalog import get_catalog
from tagrec_cli.datasets import DATASETS, fetch
from tagrec_cli.datasets.source import DownloadSpec
from tagrec_cli.io.data_spec import DataSpec
from tagrec_cli.io.encode import encode_dataset

LASTFM = {
    "user_artists.dat": b"userID\tartistID\tweight\r\n2\t10\t352698\r\n2\t11\t5\r\n7\t10\t1\n",
    "artists.dat": (
        'id\tname\turl\tpictureURL\n10\t"Odd" Björn\thttp://a\t\n11\t12" Club\thttp://b\thttp://c\n'
    ).encode(),
    "tags.dat": "tagID\ttagValue\r\n1\tespañol\r\n2\tnull\r\n".encode("latin-1"),
    "user_taggedartists.dat": b"userID\tartistID\ttagID\tday\tmonth\tyear\r\n"
    b"7\t11\t1\t1\t4\t2009\r\n2\t99\t2\t1\t4\t2009\r\n",
}


def read_raw_data(name, contents, directory, **keys):
    paths = {file_name: directory / file_name for file_name in contents}
    for file_name, content in contents.items():
        paths[file_name].write_bytes(content)
    return DATASETS[name].read(paths, DataSpec(dataset=name, **keys))


def load_catalog(name, contents, directory, **keys):
    raw = read_raw_data(name, contents, directory, **keys)
    return get_catalog(encode_dataset(raw, "ranking"))


def test_lastfm_files_are_parsed(tmp_path):
    catalog = load_catalog("hetrec-lastfm", LASTFM, tmp_path)
    assert catalog.seen.toarray().tolist() == [[352698, 5], [1, 0]]
    assert catalog.item_names.tolist() == ['"Odd" Björn', '12" Club']
    assert catalog.tags.tolist() == ["español", "null"]
    # A user's tag counts even if its artist is not in the catalog.
    assert catalog.user_tags.toarray().tolist() == [[0, 1], [1, 0]]
    assert catalog.item_tags.toarray().tolist() == [[0, 0], [1, 0]]


def test_tag_assignments_have_timestamps(tmp_path):
    movielens = {
        "ratings.csv": b"userId,movieId,rating,timestamp\n1,5,1,9\n",
        "movies.csv": b"movieId,title\n5,End\n",
        "tags.csv": b"userId,movieId,tag,timestamp\n1,5,a|b,7\n",
    }
    for name, contents, expected in (
        ("hetrec-lastfm", LASTFM, [1238544000] * 2),
        ("ml-32m", movielens, [7]),
    ):
        raw = read_raw_data(name, contents, tmp_path)
        assert raw.tags[0]["time"].tolist() == expected


def test_citeulike_lines_start_with_a_count(tmp_path):
    libraries = {"users.dat": b"2 0 1\n1 2"}
    tagged = load_catalog(
        "citeulike-a",
        libraries | {"item-tag.dat": b"2 0 1\n0 \n1 1", "tags.dat": b"null\nnan"},
        tmp_path,
    )
    assert tagged.seen.toarray().tolist() == [[1, 1, 0], [0, 0, 1]]
    assert tagged.tags.tolist() == ["nan", "null"]
    assert tagged.item_tags.toarray().tolist() == [[1, 1], [0, 0], [1, 0]]
    words = libraries | {"mult.dat": b"2 0:3 1:1\n1 0:2\n1 1:7\n", "vocabulary.dat": b"gene\nweb\n"}
    catalog = load_catalog("citeulike-a", words, tmp_path, words=True)
    assert catalog.user_tags.toarray().tolist() == [[5, 1], [0, 7]]
    with pytest.raises(InputError, match=r"users\.dat, line 2"):
        load_catalog("citeulike-a", words | {"users.dat": b"1 0\n3 1 2"}, tmp_path, words=True)


@pytest.mark.parametrize("name", ["ml-latest-small", "ml-32m"])
def test_movielens_csv_files_are_parsed(name, tmp_path):
    contents = {
        "ratings.csv": b"userId,movieId,rating,timestamp\r\n"
        b"1,5,0.5,964982703\r\n2,6,4.5,964982704\r\n",
        "movies.csv": b"movieId,title,genres\r\n"
        b'5,"End, The (1999)",Drama\r\n6,Start,(no genres listed)\r\n',
        "tags.csv": b"userId,movieId,tag,timestamp\r\n"
        b'1,5,"Sad, ""Slow""",1\r\n2,5,"sad, ""slow""",2\r\n2,6,NA,3\r\n',
    }
    catalog = load_catalog(name, contents, tmp_path)
    assert catalog.seen.data.tolist() == [0.5, 4.5]
    assert catalog.item_names[0] == "End, The (1999)"
    assert catalog.tags.tolist() == ["na", 'sad, "slow"']
    assert catalog.item_tags.toarray().tolist() == [[0, 2], [1, 0]]


@pytest.fixture
def publisher(tmp_path, monkeypatch):
    """A loopback server that mocks the publisher of a small Last.fm dataset."""
    zip_buffer = io.BytesIO()
    with zipfile.ZipFile(zip_buffer, "w") as archive:
        for name, content in LASTFM.items():
            archive.writestr(name, content)

    class Handler(http.server.SimpleHTTPRequestHandler):
        def copyfile(self, source, output):
            server.request_count += 1
            output.write(source.read(100 if server.request_count <= server.truncated_count else -1))

        def log_message(self, *arguments):
            pass

    server = http.server.HTTPServer(
        ("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path / "publisher")
    )
    server.url = f"http://127.0.0.1:{server.server_port}"
    server.truncated_count = 0  # how many of the first responses are truncated
    server.request_count = 0
    server.directory = tmp_path / "publisher" / "hetrec-lastfm"
    server.directory.mkdir(parents=True)
    (server.directory / "all.zip").write_bytes(zip_buffer.getvalue())
    checksums = {name: hashlib.sha256(content).hexdigest() for name, content in LASTFM.items()}
    server.download_spec = DownloadSpec(
        checksums,
        f"{server.url}/hetrec-lastfm",
        ("all.zip", hashlib.sha256(zip_buffer.getvalue()).hexdigest()),
    )
    monkeypatch.setitem(
        DATASETS,
        "hetrec-lastfm",
        replace(DATASETS["hetrec-lastfm"], get_download_spec=lambda spec: server.download_spec),
    )
    monkeypatch.setattr("tagrec_cli.datasets.download.RETRY_DELAY_SECONDS", (0, 0))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


PREPARE = "prepare", "--config", "lastfm_bprt.yaml", "--set", "data.filter={}"


def test_a_successful_download_is_cached(publisher, tagrec):
    for _ in range(2):
        out = tagrec(*PREPARE).out
        assert "interactions 3 3" in " ".join(out.split()) and "Non-commercial" in out
    assert publisher.request_count == 1


def test_a_truncated_download_is_retried_and_gets_default_permissions(publisher, tagrec, tmp_path):
    publisher.truncated_count = 2
    tagrec(*PREPARE)
    assert publisher.request_count == 3
    assert (tmp_path / "cache/raw/hetrec-lastfm/all.zip").stat().st_mode == (
        publisher.directory / "all.zip"
    ).stat().st_mode


def test_an_untrusted_certificate_is_reported_and_not_retried(publisher, tagrec, certificate):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(*certificate)
    accept = publisher.get_request

    def accept_with_tls():
        connection, address = accept()
        publisher.request_count += 1
        return context.wrap_socket(connection, server_side=True), address

    publisher.get_request = accept_with_tls
    publisher.download_spec = replace(
        publisher.download_spec, url=publisher.download_spec.url.replace("http:", "https:")
    )
    message = tagrec(*PREPARE, status=1).err
    assert "certificate is not trusted" in message
    assert "save it as" in message
    assert publisher.request_count == 1


@pytest.mark.parametrize(
    ("failure", "cause"), [("truncated", "failed"), ("changed", "checksum"), ("absent", "404")]
)
def test_a_failed_download_is_reported_and_not_cached(publisher, tagrec, tmp_path, failure, cause):
    if failure == "truncated":
        publisher.truncated_count = 100
    elif failure == "changed":
        (publisher.directory / "all.zip").write_bytes(b"something else")
    else:
        (publisher.directory / "all.zip").unlink()
    message = tagrec(*PREPARE, status=1).err
    assert cause in message and "TAGREC_MIRROR" in message
    assert (
        f"save it as {tmp_path}/cache/raw/hetrec-lastfm/all.zip" in message
        and "Try again" not in message
    )
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize("extracted", [False, True])
def test_a_mirror_holds_the_archive_or_its_files_and_is_verified(
    publisher, tmp_path, monkeypatch, remote, extracted
):
    monkeypatch.setenv(
        "TAGREC_MIRROR", publisher.url if remote else str(publisher.directory.parent)
    )
    download_spec = replace(publisher.download_spec, url=None)
    if extracted:
        zipfile.ZipFile(publisher.directory / "all.zip").extractall(publisher.directory)
        (publisher.directory / "all.zip").unlink()
    before = sorted(publisher.directory.iterdir())
    files = fetch.extract_files(
        fetch.fetch_files("hetrec-lastfm", download_spec), download_spec, tmp_path
    )
    assert {name: path.read_bytes() for name, path in files.items()} == LASTFM
    assert sorted(publisher.directory.iterdir()) == before
    monkeypatch.setenv("TAGREC_DATA_DIR", str(tmp_path / "another"))
    before[0].write_bytes(b"damaged")
    with pytest.raises(TagrecError, match="checksum"):
        fetch.fetch_files("hetrec-lastfm", download_spec)
