"""The private tables in which processes say that they are running, and what they have counted."""

from sqlalchemy import BigInteger, Boolean, Column, Double, Identity, Integer, PrimaryKeyConstraint, Text, text
from sqlalchemy.dialects.postgresql import ARRAY

from models.tables import Id, Json, Name, NotNull, Time, private_table

beats = private_table(
    "beats",
    Column("name", Name, primary_key=True),
    NotNull("pooled", Boolean),
    NotNull("started_at", Time),
    NotNull("seen_at", Time),
    Column("broker", Json),
)

workers = private_table(
    "workers",
    Column("name", Name, primary_key=True),
    NotNull("version", Text),
    Column("queues", ARRAY(Text)),
    NotNull("slots", Integer),
    NotNull("max_slots", Integer),
    Column("pressure", Text),
    NotNull("seen_at", Time),
    NotNull("spiders", ARRAY(Text), server_default="{}"),
    Column("cpu", Double),
    Column("memory", Double),
    Column("outages", Json),  # by crawl: a fault on the worker's side, and the seconds since it was seen
)

# Without `endpoint`, it is starting or recovering. With `machine`, it cannot be reached from any other.
browsers = private_table(
    "browsers",
    Column("name", Name, primary_key=True),
    NotNull("kind", Text),
    Column("machine", Text),
    NotNull("protocol", Text),
    Column("endpoint", Text),
    NotNull("tabs", Integer),
    NotNull("pages", BigInteger, server_default=text("0")),
    NotNull("expires_at", Time),
)

# The lease on one tab in a browser. Without `browser`, it is a place in line for any of those `wanted`.
tab_leases = private_table(
    "seats",
    Column("id", BigInteger, Identity(always=True), primary_key=True),
    NotNull("holder", Id),
    NotNull("wanted", ARRAY(Text)),
    Column("browser", Name),
    Column("endpoint", Text),
    NotNull("expires_at", Time),
)

# What one process counted in a few seconds. It is appended, so that no worker waits for another's counter.
samples = private_table(
    "samples",
    Column("id", BigInteger, Identity(always=True), primary_key=True),
    NotNull("at", Time),
    NotNull("version", Name),
    NotNull("counts", Json),
)

# The samples of `step` seconds from `at`, added up. With a step of 0, all that there ever were.
series = private_table(
    "series",
    Column("step", Integer, primary_key=True),
    Column("at", Time, primary_key=True),
    Column("version", Name, primary_key=True),
    Column("name", Name, primary_key=True),
    NotNull("value", Double),
)

# A worker's attempts, errors and seconds on some of its domains, for comparing versions.
site_samples = private_table(
    "site_samples",
    NotNull("at", Time),
    NotNull("id", BigInteger, Identity(always=True)),
    NotNull("version", Name),
    NotNull("sites", Json),
    PrimaryKeyConstraint("at", "id"),
)
