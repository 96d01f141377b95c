"""Redacting and extending URLs that may contain credentials."""

import re

REDACTED = "***"

_SCHEME = re.compile(r"([a-z][a-z0-9+.-]*://)?", re.IGNORECASE)
_QUERY_OR_FRAGMENT = re.compile(r"([?#]).*", re.DOTALL)


def redact_url(url: str) -> str:
    """Return `url` without its user name, password, query and fragment, for use in a message.

    A URL parser is not used: it misreads a password with an unescaped `/`, `?` or `#` as the host,
    path or query.
    """
    _, scheme, remainder = _SCHEME.split(url, maxsplit=1)
    scheme = scheme or ""
    user_info, separator, location = remainder.rpartition("@")
    # The `@` may be inside the query, so `location` may be the end of a token.
    if _QUERY_OR_FRAGMENT.search(user_info):
        return scheme + REDACTED
    location = _QUERY_OR_FRAGMENT.sub(rf"\1{REDACTED}", location)
    return f"{scheme}{REDACTED}@{location}" if separator else scheme + location


def append_url_path(url: str, segment: str) -> str:
    """Append `segment` to the path of `url`, and keep its query."""
    base, separator, query = url.partition("?")
    return f"{base.rstrip('/')}/{segment}{separator}{query}"
