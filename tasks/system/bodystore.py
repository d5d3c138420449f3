"""Bodies that have moved out of Postgres, to a folder or an S3 store. A location is a path or an s3:// URL."""

import base64
import contextlib
import functools
import hashlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from models.errors import PgcrawlError
from tasks.system.compression import decompress, zstd

_S3 = "s3://"


class BodyStoreError(PgcrawlError):
    pass


@functools.cache
def _s3() -> Any:
    try:
        import boto3
        from botocore.config import Config
    except ImportError:
        raise BodyStoreError("an S3 store needs boto3: run `pip install 'pgcrawl[s3]'`") from None
    config = Config(
        connect_timeout=10,
        read_timeout=30,
        retries={"total_max_attempts": 3},
        # Many compatible stores refuse the CRC checksums that boto3 adds by default. Content-MD5 is much older.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    client = boto3.client("s3", config=config)
    client.meta.events.register("before-sign.s3.DeleteObjects", _replace_checksum)
    return client


def _md5(data: bytes) -> str:
    return base64.b64encode(hashlib.md5(data, usedforsecurity=False).digest()).decode()


def _replace_checksum(request: Any, **_: Any) -> None:
    """A batch delete must have a checksum, and boto3 has no setting for which."""
    for name in ("x-amz-checksum-crc32", "x-amz-sdk-checksum-algorithm", "Content-MD5"):
        del request.headers[name]
    request.headers["Content-MD5"] = _md5(request.body)


def _object(location: str) -> dict[str, str]:
    bucket, _, key = location.removeprefix(_S3).partition("/")
    return {"Bucket": bucket, "Key": key}


@contextlib.contextmanager
def _explained(action: str, location: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, OSError | zstd.ZstdError) or type(error).__module__.startswith("boto"):
            raise BodyStoreError(f"cannot {action} the body at {location} ({error})") from None
        raise


def location_in(store: str, crawl: str, domain: str, sha256: bytes) -> str:
    """Names are hashed, so that none can lead out of the store or be too long for it."""
    name = hashlib.sha256(domain.encode() + sha256).hexdigest()
    return f"{store}/{hashlib.sha256(crawl.encode()).hexdigest()[:16]}/{name[:2]}/{name}.zst"


def create(store: str) -> None:
    """A new folder is private, like the data folder. One that exists keeps the mode that its owner chose."""
    if not store.startswith(_S3):
        with _explained("write", store):
            Path(store).mkdir(0o700, parents=True, exist_ok=True)


def put(location: str, data: bytes) -> None:
    """It is durable on return, since Postgres then drops its copy."""
    with _explained("write", location):
        if location.startswith(_S3):
            _s3().put_object(Body=data, ContentMD5=_md5(data), **_object(location))
            return
        file = Path(location)
        file.parent.mkdir(parents=True, exist_ok=True)
        unfinished = file.with_suffix(".part")  # the next sweep writes over one that a killed process left
        try:
            with unfinished.open("wb") as stream:
                stream.write(data)
                stream.flush()
                os.fsync(stream.fileno())
            unfinished.replace(file)
        finally:
            unfinished.unlink(missing_ok=True)
        for folder in file.parents[:3]:
            descriptor = os.open(folder, os.O_RDONLY)
            os.fsync(descriptor)
            os.close(descriptor)


def read_body(data: bytes | None, location: str | None) -> bytes:
    """From the two columns of a stored body."""
    if data is not None or location is None:
        return decompress(data) if data else b""
    with _explained("read", location):
        is_remote = location.startswith(_S3)
        return decompress(
            _s3().get_object(**_object(location))["Body"].read() if is_remote else Path(location).read_bytes()
        )


def remove(locations: Iterable[str]) -> None:
    """At most 1,000, which is what S3 takes in one request."""
    buckets: dict[str, list[str]] = {}
    for location in locations:
        if location.startswith(_S3):
            buckets.setdefault(_object(location)["Bucket"], []).append(_object(location)["Key"])
            continue
        with _explained("delete", location):
            Path(location).unlink(missing_ok=True)
    for bucket, keys in buckets.items():
        with _explained("delete", f"{_S3}{bucket}/{keys[0]}"):
            _remove_objects(bucket, keys)


def _remove_objects(bucket: str, keys: list[str]) -> None:
    client = _s3()
    try:
        answer = client.delete_objects(Bucket=bucket, Delete={"Objects": [{"Key": key} for key in keys], "Quiet": True})
    except client.exceptions.ClientError as error:
        if error.response["Error"]["Code"] != "NotImplemented":
            raise
        for key in keys:  # the store has no batch delete
            client.delete_object(Bucket=bucket, Key=key)
        return
    # The request succeeds even when single objects stay.
    if kept := next((error for error in answer.get("Errors", ()) if error.get("Code") != "NoSuchKey"), None):
        raise BodyStoreError(f"cannot delete the body at {_S3}{bucket}/{kept.get('Key')} ({kept.get('Code')})")
