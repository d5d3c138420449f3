"""The private tables that say what may be fetched, and when."""

from sqlalchemy import Column, Identity, Index, PrimaryKeyConstraint, func, text
from sqlalchemy.dialects.postgresql import ARRAY
from sqlalchemy.types import BigInteger, Boolean, Double, Integer, LargeBinary, SmallInteger, Text

from models.tables import Id, Json, Name, NotNull, Time, limit_checks, private_table, url_key

# The lease on a domain. `token` comes from beat and marks the leased URLs; `claim` from the worker.
# An extra turn, with which another worker helps on a domain, has `DOMAIN#NUMBER` as its `domain`.
turns = private_table(
    "turns",
    Column("domain", Name, primary_key=True),
    NotNull("crawl", Name),
    NotNull("token", Id),
    NotNull("queue", Text),
    NotNull("pinned", Boolean),
    Column("claim", Id),
    Column("worker", Text),
    Column("suspect", Id),
    NotNull("lanes", Integer, server_default="1"),  # its part of the crawl's total concurrency
    NotNull("pages", Integer, server_default="0"),
    NotNull("dispatched_at", Time, server_default=func.now()),
    Column("claimed_at", Time),
    NotNull("expires_at", Time),
    Column("unshared", Integer),  # once it shares its domain: the requests still in flight that have no permit
    NotNull("busy", Boolean, server_default="false"),  # it spends most of its time on parsing or rendering
    Column("address", Name),
    NotNull("address_threads", Integer, server_default="0"),  # its part of the address's concurrency
    NotNull("address_crowded", Boolean, server_default="false"),  # it has been told to keep to the address's rate
)

# The tokens of turns that ended while a user's transaction held some of their URLs. Beat hands those back later.
strays = private_table("strays", Column("token", Id, primary_key=True))

# The IP addresses in use, each with the domain that last used it. One is crowded while several domains do.
addresses = private_table(
    "addresses",
    Column("address", Name, primary_key=True),
    NotNull("domain", Name),
    NotNull("seen_at", Time),
    Column("crowded_until", Time),
    Column("next_slot_at", Time),  # the first time slot of its rate that is still free
    Column("next_turn_at", Time),  # when the last domain that was turned away is to come back
)

# The permits of a shared domain: each is a request in flight, or one that waits in line by `id`.
permits = private_table(
    "passes",
    Column("domain", Name, primary_key=True),
    Column("id", BigInteger, Identity(always=True), primary_key=True),
    NotNull("expires_at", Time),
)

# When a crawl next needs a turn on a domain, what it has spent there in this run, and its spider's limits.
backlogs = private_table(
    "backlogs",
    Column("domain", Name, primary_key=True),
    Column("crawl", Name, primary_key=True),
    Column("due_at", Time),
    Column("not_before", Time),
    NotNull("pages", BigInteger, server_default=text("0")),
    NotNull("seconds", Double, server_default=text("0")),
    Column("traps", LargeBinary),
    Column("rate_limit", Text),
    Column("concurrency", Integer),
    Column("session", Json),
    Column("lessons", Json),  # the statistics of `--render auto`
    Column("address", Name),  # as its last turn found it
    *limit_checks(),
    Index("backlogs_due", "crawl", "due_at", postgresql_where="due_at IS NOT NULL"),
)

# With `due_at`, URLs became pending. Without, a limit changed on the crawl or the domain that it names.
wakeups = private_table(
    "wakeups",
    Column("id", BigInteger, Identity(always=True), primary_key=True),
    Column("crawl", Name),
    Column("domain", Name),
    Column("due_at", Time),
)

# A change in the number of URLs in a state. A crawl's tallies add up to its exact counts.
tallies = private_table(
    "tallies",
    NotNull("id", BigInteger, Identity(always=True)),
    NotNull("crawl", Name),
    NotNull("state", Text),
    Column("reason", Text),
    NotNull("urls", BigInteger),
    PrimaryKeyConstraint("crawl", "id"),
    Index("tallies_open", "crawl", postgresql_where="state IN ('pending', 'leased')"),
)

# The lock for a crawl's caps. A crawl started in the foreground runs only until `attended_until`.
controls = private_table(
    "controls",
    Column("crawl", Name, primary_key=True),
    Column("next_ticket_at", Time),  # the first time slot of its total rate that is still free
    Column("attended_until", Time),
    NotNull("releasing", Boolean, server_default="false"),  # its deferred URLs, batch by batch
    Column("recrawl_seconds", Double),  # the target that its revisits are timed for
    Column("rescheduling", Json),  # how far beat has come in timing them anew
    Column("cookie_domains", ARRAY(Text)),  # of the cookies that a user gave it
    Index("controls_recrawls", "crawl", postgresql_where="recrawl_seconds IS NOT NULL OR rescheduling IS NOT NULL"),
)

# The current run of a spider that has a lifecycle or one process, or that closed its run. `worker` hosts the process
# until `expires_at`. `phase` is starting, crawling or closed, and `fault` says which lifecycle call failed.
spider_runs = private_table(
    "spider_runs",
    Column("crawl", Name, primary_key=True),
    Column("worker", Text),
    Column("token", Id),
    Column("expires_at", Time),
    NotNull("phase", Text, server_default="starting"),
    NotNull("idle_calls", Integer, server_default="0"),
    Column("close_reason", Text),
    Column("fault", Text),
    Column("state", Text),
    Column("settled_state", Text),
    NotNull("state_version", BigInteger, server_default=text("0")),
)

roots = private_table(
    "roots",
    *url_key(primary_key=True),
    NotNull("port", Text),
    NotNull("prefix", Text),
    NotNull("trusted", Boolean),
    NotNull("secure", Boolean),
    NotNull("reviews_left", Integer),
    Index("roots_to_review", "crawl", "reviews_left", postgresql_where="reviews_left > 0"),
)

# Link updates: a known URL was seen again at `depth`, by a link that may be `followed`, a redirect, or as an asset.
link_updates = private_table(
    "sightings",
    Column("id", BigInteger, Identity(always=True), primary_key=True),
    *url_key(),
    NotNull("depth", Integer),
    Column("parent", Text),
    NotNull("followed", Boolean, server_default="false"),
    Column("redirected_to", Text),
    Column("kind", Text),
    Column("unsafe", Text),  # why, if the link shows it to be
)

hosts = private_table(
    "hosts",
    Column("domain", Name, primary_key=True),
    Column("last_request_at", Time),
    Column("blocked_until", Time),
    Column("down_since", Time),
    NotNull("failures", Integer, server_default="0"),
    NotNull("crawl_delay", Double, server_default=text("0")),
    NotNull("slowdown", Double, server_default=text("0")),
    NotNull("usual_latency", Double, server_default=text("0")),
    NotNull("recent_latency", Double, server_default=text("0")),
    Column("probe_url", Text),
    Column("shared_until", Time),
    Column("failing_since", Time),
    Index("hosts_down", "down_since", postgresql_where="down_since IS NOT NULL"),
)

robots = private_table(
    "robots",
    Column("domain", Name, primary_key=True),
    Column("origin", Name, primary_key=True),
    NotNull("status", SmallInteger),
    NotNull("content", Text),
    NotNull("fetched_at", Time, server_default=func.now()),
)
