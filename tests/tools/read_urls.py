"""read_urls.py FILE: does what read-urls.js does, with Python's own parser and that of the official client."""

import contextlib
import json
import posixpath
import sys
from pathlib import Path
from urllib.parse import unquote, urlparse

import httpx2


def with_urllib(url):
    parsed = urlparse(url)
    return (parsed.hostname or "").encode("idna").decode(), unquote(parsed.path)


def with_httpx(url):
    parsed = httpx2.URL(url)
    return parsed.raw_host.decode(), parsed.path


def readings(url):
    for parser in (with_urllib, with_httpx):
        with contextlib.suppress(ValueError, httpx2.InvalidURL):
            host, path = parser(url)
            yield {"host": host, "path": posixpath.normpath("/" + path.lstrip("/"))}


print(json.dumps([list(readings(url)) for url in json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))]))
