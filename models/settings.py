"""Every PGCRAWL_* variable. docs/generate.py makes the manual's tables from the headings and texts here."""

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

    # Servers and folders
    database_url: str | None = None
    """A libpq URL for Postgres 15 or later, like `postgresql://user:password@host/database`. Default: the local
    stack."""
    broker_url: str | None = None
    """The Redis or RabbitMQ for beat, workers and Flower. They need it when the database is set. Default: the local
    stack."""
    data_dir: Path = Field(default_factory=lambda: _default_folder("/var/lib", "XDG_DATA_HOME", ".local/share"))
    """The local stack's data and logs. Default: `~/.local/share/pgcrawl`, or as root `/var/lib/pgcrawl`."""
    cache_dir: Path = Field(default_factory=lambda: _default_folder("/var/cache", "XDG_CACHE_HOME", ".cache"))
    """Where fetched servers are kept. Default: `~/.cache/pgcrawl`, or as root `/var/cache/pgcrawl`."""
    download_servers: bool = False
    """Whether the local stack uses conda-forge's servers even if some are installed."""
    min_free_disk_mb: int = Field(default=200, ge=0)
    """With less free disk than this, the local stack pauses its crawls."""

    # Time limits and workers' health
    lease_seconds: float = Field(default=30, ge=2)
    """How long a dead worker's domains wait for another. A frozen process is restarted after 1.5 times this."""
    outage_seconds: float = Field(default=600, ge=0)
    """How long a site may be down before its URLs fail, and how long `pgcrawl crawl` waits out a fault on our side."""
    max_retry_after: float = Field(default=600, ge=0)
    """The longest `Retry-After` that is obeyed, in seconds."""
    max_crawl_delay: float = Field(default=60, ge=0)
    """The longest `Crawl-delay` that is waited for, in seconds. A site that asks for more is skipped."""
    parse_seconds: float = Field(default=60, gt=0)
    """After this long on one page, a parser counts as hung."""
    turn_rate_limit: str | None = Field(default=None, pattern=r"^[0-9]+(\.[0-9]+)?(/[smh])?$")
    """Celery's own `rate_limit` on the turns that each worker starts, like `2/s`. Sites' limits do not depend on it."""
    heartbeat_file: Path | None = None
    """A file that beat or a worker touches while it is healthy, for a supervisor to watch."""

    # Certificates
    ca_bundle: FilePath | None = None
    """A PEM file of further authorities to trust, for sites, proxies and the broker."""
    unverified_hosts: Annotated[frozenset[str], NoDecode] = frozenset()
    """Sites whose certificates are not checked, as exact names or addresses with commas between."""

    # Spiders
    spiders: str | None = None
    """The files, folders and modules that hold a worker's spiders, with commas between."""
    spider_processes: int = Field(default=4, ge=1)
    """The most processes in which one worker runs one crawl's callbacks."""
    callback_seconds: float = Field(default=30, gt=0, le=86400)
    """After this long, a callback counts as hung."""

    # Browsers and the API
    chromium: FilePath | None = None
    """The browser's program. Default: one that is installed, or Playwright's download."""
    local_browser: bool = True
    """Whether to start a browser on this machine when no browser node is registered."""
    browser_sandbox: bool = True
    """Whether Chromium runs in its sandbox. Under root it never does."""
    api_key: str | None = Field(default=None, repr=False)
    """The bearer token that `pgcrawl serve` asks for."""
    webhook_secret: str | None = Field(default=None, repr=False)
    """The key with which the webhooks of jobs are signed."""

    # Storage
    keep_fetches: Duration | None = None
    """How long old fetches are kept, like `90d`. Default: for good."""
    body_store: str | None = None
    """Where old bodies move to: a folder's absolute path, or `s3://bucket/prefix`."""
    move_bodies_after: Duration = 30 * 86400
    """The age at which bodies move there. Default: `30d`."""

    # Monitoring
    build: str | None = None
    """A label that is added to the version, to tell two builds of one release apart."""
    metrics: bool = True
    """Whether this process counts what it does, for the charts, the objectives and the canary gate."""
    event_log: Path | None = None
    """A file for a line of JSON on each failed attempt and a sample of the others, or `-` for standard output."""
    otlp_endpoint: str | None = None
    """Where traces go, by OTLP over HTTP, like `http://collector:4318`."""
    sample: Share = Field(default=0.01, ge=0, le=1)
    """The share of successes that are logged and traced, like `5%` or `0.05`."""
    objective_availability: Share = Field(default=0.995, gt=0, lt=1)
    """The share of attempts that are to succeed."""
    objective_latency_ms: float = Field(default=500, gt=0, le=60_000)
    """The time within which 95% of URLs are to be fetched and stored."""
    objective_fresh_share: Share = Field(default=0.9, gt=0, lt=1)
    """The share of pages that are to be fresh."""
    objective_fresh_age: Duration = Field(default=7 * 86400, gt=0)
    """The age up to which a page is fresh. Default: `7d`."""

    # Sizing a worker
    memory_mb: int | None = Field(default=None, ge=128)
    """The memory budget of one worker or browser node. Default: the machine's or container's."""
    pin_workers: bool = True
    """Whether each worker keeps to one core, when `pgcrawl worker` or the local stack runs one for every core."""
    autoscale_start: int = Field(default=128, ge=1)
    """The size of a worker's pool at its start, and its size without `--autoscale`."""
    autoscale_interval: float = Field(default=0.25, ge=0.05)
    """Seconds between two decisions about the pool's size."""
    autoscale_grow: float = Field(default=2, gt=1)
    """The factor by which the pool grows in one step."""
    autoscale_shrink: float = Field(default=0.9, gt=0, lt=1)
    """The factor by which the pool shrinks in one step."""
    autoscale_cpu_target: float = Field(default=0.95, gt=0, le=1)
    """The share of its one core near which a worker's pool stops growing."""
    autoscale_lag_target: float = Field(default=0.25, gt=0)
    """Seconds that a worker's threads may wait for a core, on average."""
    autoscale_memory_target: float = Field(default=0.85, gt=0, le=1)
    """The share of memory that may be used: of the machine, the container or the budget, whichever is fullest."""
    autoscale_backlog_target: float = Field(default=2, gt=0)
    """Seconds that a commit may take before the pool shrinks."""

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
