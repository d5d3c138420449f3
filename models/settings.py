"""Every PGCRAWL_* variable. docs/settings.md describes them."""

import functools
import hashlib
import os
import re
from pathlib import Path
from typing import Annotated, Self
from urllib.parse import quote

from pydantic import BeforeValidator, Field, FilePath, ValidationError, field_validator, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from models.errors import UsageError
from models.options import duration

LOCAL_USER = "pgcrawl"
_LONGEST_SOCKET_FOLDER = 75  # a socket path has at most 107 bytes


def _default_folder(system: str, variable: str, in_home: str) -> Path:
    # Under root, Postgres runs as another user, who cannot enter root's home.
    if os.geteuid() == 0:
        return Path(system) / "pgcrawl"
    return Path(os.environ.get(variable) or Path.home() / in_home) / "pgcrawl"


def _seconds(value: object) -> object:
    if isinstance(value, str) and (value := duration(value)) is None:
        raise ValueError("it must be like 30d, 12h or 45m")
    return value


def _share(value: object) -> object:
    if isinstance(value, str) and re.fullmatch(r"[0-9]+(\.[0-9]+)? ?%", value):
        return round(float(value.rstrip(" %")) / 100, 12)
    return value


Share = Annotated[float, BeforeValidator(_share)]
Duration = Annotated[float, BeforeValidator(_seconds), Field(le=100 * 365 * 86400)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="PGCRAWL_", env_ignore_empty=True, allow_inf_nan=False)

    database_url: str | None = None
    broker_url: str | None = None
    data_dir: Path = Field(default_factory=lambda: _default_folder("/var/lib", "XDG_DATA_HOME", ".local/share"))
    cache_dir: Path = Field(default_factory=lambda: _default_folder("/var/cache", "XDG_CACHE_HOME", ".cache"))
    download_servers: bool = False
    min_free_disk_mb: int = Field(default=200, ge=0)

    lease_seconds: float = Field(default=30, ge=2)
    outage_seconds: float = Field(default=600, ge=0)
    max_retry_after: float = Field(default=600, ge=0)
    max_crawl_delay: float = Field(default=60, ge=0)
    parse_seconds: float = Field(default=60, gt=0)
    turn_rate_limit: str | None = Field(default=None, pattern=r"^[0-9]+(\.[0-9]+)?(/[smh])?$")
    heartbeat_file: Path | None = None
    ca_bundle: FilePath | None = None
    unverified_hosts: Annotated[frozenset[str], NoDecode] = frozenset()

    spiders: str | None = None
    spider_processes: int = Field(default=4, ge=1)
    callback_seconds: float = Field(default=30, gt=0, le=86400)

    chromium: FilePath | None = None
    local_browser: bool = True
    browser_sandbox: bool = True
    api_key: str | None = Field(default=None, repr=False)
    webhook_secret: str | None = Field(default=None, repr=False)

    keep_fetches: Duration | None = None
    body_store: str | None = None
    move_bodies_after: Duration = 30 * 86400

    build: str | None = None
    metrics: bool = True
    event_log: Path | None = None
    otlp_endpoint: str | None = None
    sample: Share = Field(default=0.01, ge=0, le=1)
    objective_availability: Share = Field(default=0.995, gt=0, lt=1)
    objective_latency_ms: float = Field(default=500, gt=0, le=60_000)
    objective_fresh_share: Share = Field(default=0.9, gt=0, lt=1)
    objective_fresh_age: Duration = Field(default=7 * 86400, gt=0)

    memory_mb: int | None = Field(default=None, ge=128)
    pin_workers: bool = True
    autoscale_start: int = Field(default=128, ge=1)
    autoscale_interval: float = Field(default=0.25, ge=0.05)
    autoscale_grow: float = Field(default=2, gt=1)
    autoscale_shrink: float = Field(default=0.9, gt=0, lt=1)
    autoscale_cpu_target: float = Field(default=0.95, gt=0, le=1)
    autoscale_lag_target: float = Field(default=0.25, gt=0)
    autoscale_memory_target: float = Field(default=0.85, gt=0, le=1)
    autoscale_backlog_target: float = Field(default=2, gt=0)

    @field_validator("database_url")
    @classmethod
    def _is_postgres(cls, url: str | None) -> str | None:
        if url is None:
            return None
        scheme, separator, rest = url.partition("://")
        if not separator or scheme.partition("+")[0] not in ("postgresql", "postgres"):
            raise ValueError("it must look like postgresql://user:password@host/database")
        return f"postgresql://{rest}"

    @field_validator("broker_url")
    @classmethod
    def _is_a_broker(cls, url: str | None) -> str | None:
        schemes = ("redis", "rediss", "redis+socket", "amqp", "amqps", "pyamqp")
        if url is not None and not url.startswith(tuple(f"{scheme}://" for scheme in schemes)):
            raise ValueError("it must look like redis://host:6379/0, redis+socket:///path or amqp://user:password@host")
        return url

    @field_validator("ca_bundle")
    @classmethod
    def _holds_certificates(cls, file: Path | None) -> Path | None:
        if file is not None and b"-----BEGIN CERTIFICATE-----" not in file.read_bytes():
            raise ValueError("it must hold certificates in PEM form")
        return file and file.resolve()

    @field_validator("unverified_hosts", mode="before")
    @classmethod
    def _are_hosts(cls, listed: object) -> object:
        if isinstance(listed, str):
            listed = listed.lower().replace(",", " ").split()
            if not all(re.fullmatch(r"[a-z0-9_.-]*[a-z0-9_-]|\[[0-9a-f:]+\]", host) for host in listed):
                raise ValueError("it must list hosts in ASCII, without ports or wildcards, like wiki.example,10.0.0.5")
        return listed

    @field_validator("api_key")
    @classmethod
    def _fits_a_header(cls, key: str | None) -> str | None:
        if key is not None and not re.fullmatch("[!-~]+", key):
            raise ValueError("it must be ASCII text without spaces")
        return key

    @field_validator("build")
    @classmethod
    def _is_a_label(cls, build: str | None) -> str | None:
        if build is not None and not re.fullmatch(r"[A-Za-z0-9._-]{1,64}", build):
            raise ValueError("it must be up to 64 letters, digits, dots and dashes")
        return build

    @field_validator("otlp_endpoint")
    @classmethod
    def _is_http(cls, url: str | None) -> str | None:
        if url is not None and not re.fullmatch(r"https?://[^/\s]+\S*", url):
            raise ValueError("it must be the address of OTLP over HTTP, like http://collector:4318")
        return url

    @field_validator("body_store")
    @classmethod
    def _is_folder_or_bucket(cls, store: str | None) -> str | None:
        if store is not None and not re.match(r"/|s3://[^/]", store):
            raise ValueError("it must be a folder's absolute path, or like s3://bucket/prefix")
        return store and (store.rstrip("/") or "/")

    @model_validator(mode="after")
    def _absolute_folders(self) -> Self:
        self.data_dir = self.data_dir.expanduser().resolve()
        self.cache_dir = self.cache_dir.expanduser().resolve()
        return self

    def environment(self) -> dict[str, str]:
        """For a process that starts in another folder, where relative paths would mean something else."""
        paths = {"DATA_DIR": self.data_dir, "CACHE_DIR": self.cache_dir, "CA_BUNDLE": self.ca_bundle}
        paths["CHROMIUM"] = self.chromium and self.chromium.absolute()
        paths["EVENT_LOG"] = None if str(self.event_log) == "-" else self.event_log and self.event_log.absolute()
        given = paths | {"SPIDERS": ",".join(self.spider_locations)}
        own = {f"PGCRAWL_{name}": str(value) for name, value in given.items() if value}
        for name in ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE"):
            if listed := os.environ.get(name):
                own[name] = ":".join(str(Path(path).absolute()) for path in listed.split(":") if path)
        return {**os.environ, **own}

    @property
    def spider_locations(self) -> list[str]:
        """Files and folders as absolute paths, and modules by name."""
        named = filter(None, map(str.strip, (self.spiders or "").split(",")))
        return [str(Path(name).absolute()) if Path(name).exists() else name for name in named]

    @property
    def release(self) -> str:
        """The version that workers report and metrics carry."""
        from models.version import VERSION

        return f"{VERSION}+{self.build}" if self.build else VERSION

    @property
    def short_lease_seconds(self) -> float:
        """For permits and browsers, which others are waiting for."""
        return max(3.0, self.lease_seconds / 3)

    @property
    def is_local(self) -> bool:
        return self.database_url is None

    @property
    def socket_dir(self) -> Path:
        beside_data = self.data_dir / "run"
        # Both servers' URLs and Postgres's socket option give these characters a meaning.
        if len(bytes(beside_data)) <= _LONGEST_SOCKET_FOLDER and quote(str(beside_data)) == str(beside_data):
            return beside_data
        return Path("/tmp") / f"pgcrawl-{os.geteuid()}-{hashlib.sha256(bytes(self.data_dir)).hexdigest()[:12]}"

    @property
    def postgres_socket_dir(self) -> Path:
        return self.socket_dir / "postgres"

    @property
    def broker_socket(self) -> Path:
        return self.socket_dir / "private" / "broker.sock"

    @property
    def database(self) -> str:
        return self.database_url or f"postgresql://{LOCAL_USER}@/postgres?host={self.postgres_socket_dir}&port=5432"

    @property
    def broker(self) -> str:
        if self.is_local:
            return f"redis+socket://{self.broker_socket}"
        if self.broker_url is None:
            raise UsageError("PGCRAWL_DATABASE_URL is set, so set PGCRAWL_BROKER_URL too, like redis://host:6379/0")
        return self.broker_url


@functools.cache
def get_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        first = error.errors()[0]
        complaint = first["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        raise UsageError(f"PGCRAWL_{str(first['loc'][0]).upper()} is wrong: {complaint}") from None
