"""WARC 1.1: a request and a response for each stored page."""

import functools
import http.client
import io
from typing import Any, BinaryIO

from models.version import VERSION
from pgcrawl.export.table import Record, Table
from tasks.fetch.message import encode
from tasks.policy.requests import without_passwords
from tasks.policy.urls import split_routed

FIELDS = ("url", "status", "headers", "fetched_at")
# Bodies are stored decoded, so these no longer describe them. Common Crawl renames them the same way.
_OF_THE_WIRE = ("content-encoding", "transfer-encoding", "content-length")


def _response_headers(record: Record) -> list[tuple[str, str]]:
    lines = [
        (f"x-crawler-{name}" if name in _OF_THE_WIRE else name, line)
        for name, value in record["headers"].items()
        for line in value.split("\n")
    ]
    return [*lines, ("content-length", str(len(record["body"])))]


@functools.cache
def _head_class() -> Any:
    from warcio.statusandheaders import StatusAndHeaders

    class Head(StatusAndHeaders):
        def to_ascii_bytes(self, filter_func: Any = None) -> bytes:
            """warcio would percent-encode a value that is not ASCII. Ours are the wire's bytes, read as Latin-1."""
            return encode(self.to_str(filter_func) + "\r\n")

    return Head


def _write_exchange(writer: Any, record: Record) -> None:
    url = split_routed(record["url"])
    assert url is not None

    def part(kind: str, head: Any, body: bytes) -> Any:
        dated = {"WARC-Date": record["fetched_at"].replace("+00:00", "Z")}
        return writer.create_warc_record(
            url.href, kind, io.BytesIO(body), len(body), warc_headers_dict=dated, http_headers=head
        )

    status = f"{record['status']} {http.client.responses.get(record['status'], 'Unknown')}"
    answer = _head_class()(status, _response_headers(record), "HTTP/1.1")
    body = without_passwords(record["request_body"] or b"")
    own = (record["request_headers"] or {}).items()
    sent = [("Host", url.authority), *((name, value) for name, value in own if name.lower() != "content-length")]
    sent += [("Content-Length", str(len(body)))] if body else []
    question = _head_class()(f"{record['method']} {url.target} HTTP/1.1", sent, is_http_request=True)
    writer.write_request_response_pair(part("request", question, body), part("response", answer, record["body"]))


def write_warc(file: BinaryIO, table: Table, *, gzip: bool = False) -> None:
    from warcio.warcwriter import WARCWriter

    writer = WARCWriter(file, gzip=gzip, warc_version="1.1")
    about = {"software": f"pgcrawl/{VERSION}", "format": "WARC File Format 1.1"}
    writer.write_record(writer.create_warcinfo_record(None, about))
    for record in table.records:
        _write_exchange(writer, record)


write_warc_gz = functools.partial(write_warc, gzip=True)
