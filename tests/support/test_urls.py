"""Redacting and extending URLs."""

import pytest

from tagrec_cli.support.urls import append_url_path, redact_url


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://host:8443/data", "https://host:8443/data"),
        ("/srv/datasets", "/srv/datasets"),
        ("https://user:secret@host/data", "https://***@host/data"),
        ("https://secret@host/data?token=secret", "https://***@host/data?***"),
        ("https://host/data#secret", "https://host/data#***"),
        ("https://user:se/c@ret@host/data", "https://***@host/data"),
        ("https://user:se?cret@host/data", "https://***"),
        ("https://host/data?token=se@cret", "https://***"),
        ("user:secret@host/data", "***@host/data"),
    ],
)
def test_redact_url(url, expected):
    assert redact_url(url) == expected


def test_append_url_path_keeps_the_query():
    assert append_url_path("https://host/data/", "a.csv") == "https://host/data/a.csv"
    actual = append_url_path("https://host/data?token=a/b", "a.csv")
    assert actual == "https://host/data/a.csv?token=a/b"
