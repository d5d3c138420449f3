"""The private tables that hold what was fetched, and what a crawl needs to be let in."""

from sqlalchemy import CheckConstraint, Column, ForeignKeyConstraint, Identity, Index, PrimaryKeyConstraint, func
from sqlalchemy.dialects.postgresql import ARRAY, JSON, TSVECTOR
from sqlalchemy.types import BigInteger, Boolean, Date, Double, Integer, LargeBinary, SmallInteger, Text

from models.tables import Id, Json, Name, NotNull, Time, private_table, url_key

# Appended for every request. After a 304, `reuses` names the fetch whose response still holds.
fetches = private_table(
    "fetches",
    *url_key(),
    NotNull("id", BigInteger, autoincrement=True),
    NotNull("run", Integer),
    NotNull("fetched_at", Time),
    NotNull("seconds", Double),
    NotNull("worker", Text),
    Column("status", SmallInteger),
    Column("error", Text),
    Column("request_headers", Json),
    Column("headers", Json),
    Column("content_type", Text),
    Column("charset", Text),
    Column("location", Text),
    Column("title", Text),
    Column("sha256", LargeBinary),
    Column("size", BigInteger),
    Column("links", ARRAY(Text)),
    Column("reuses", BigInteger),
    NotNull("rendered", Boolean, server_default="false"),
    Column("screenshot", LargeBinary),
    Column("action_results", LargeBinary),  # JSON, in which a script may have put what Postgres refuses as text
    PrimaryKeyConstraint("crawl", "domain", "digest", "id"),
)

# Held in `data`, or in object storage at `location`. `stored_at` moves on whenever a fetch brings it again.
bodies = private_table(
    "bodies",
    Column("crawl", Name, primary_key=True),
    Column("domain", Name, primary_key=True),
    Column("sha256", LargeBinary, primary_key=True),
    NotNull("compression", Text, server_default="zstd"),
    Column("data", LargeBinary),
    Column("location", Text),
    NotNull("stored_at", Time, server_default=func.now()),
    CheckConstraint("data IS NOT NULL OR location IS NOT NULL", "body_is_somewhere"),
)

# `data` is json and not jsonb, which would lose the order of the fields.
items = private_table(
    "items",
    *url_key(primary_key=True),
    Column("fetch_id", BigInteger, primary_key=True),
    Column("position", Integer, primary_key=True),
    NotNull("data", JSON),
)

# The newest lines that a spider printed or logged. They may hold secrets, so no public view shows them.
logs = private_table(
    "logs",
    NotNull("crawl", Name),
    NotNull("id", BigInteger, Identity(always=True)),
    NotNull("run", Integer),
    NotNull("logged_at", Time),
    NotNull("level", Text),
    Column("url", Text),
    NotNull("message", Text),
    PrimaryKeyConstraint("crawl", "id"),
)

# A page whose document is out of date.
unindexed = private_table(
    "unindexed",
    NotNull("id", BigInteger, Identity(always=True)),
    *url_key(),
    NotNull("since", Time, server_default=func.now()),
    Column("trace", Text),
    PrimaryKeyConstraint("crawl", "id"),
)

# A page's content, words and likeness. Only an original has `bands`, by which its copies find it.
# `stemmer` names a text search configuration. A row without one is from 0.2.0: it has English words and no content.
# The anchors are three arrays of one length, which Postgres compresses; a row for each would take many times the room.
# They are null in a row of an earlier release. `meta_robots` is null unless the page was read as HTML.
documents = private_table(
    "documents",
    *url_key(primary_key=True),
    NotNull("url", Text),
    NotNull("words", TSVECTOR),
    NotNull("sketch", LargeBinary),
    Column("bands", ARRAY(BigInteger)),
    Column("canonical", Text),
    Column("canonical_domain", Name),
    Column("canonical_digest", Id),
    Column("original_domain", Name),
    Column("original_digest", Id),
    Column("stemmer", Name),
    NotNull("is_split", Boolean, server_default="false"),  # into passages, of which `words` is the first
    Column("title", Text),
    Column("text", Text),
    Column("markdown", Text),
    Column("description", Text),
    Column("author", Text),
    Column("published", Date),
    Column("language", Text),
    Column("structured", Json),
    Column("problem", Text),
    Column("anchor_urls", ARRAY(Text)),
    Column("anchor_texts", ARRAY(Text)),
    Column("anchor_rels", ARRAY(Text)),
    Column("meta_robots", Text),
    Column("meta_description", Text),
    Index("documents_without_anchors", "crawl", postgresql_where="anchor_urls IS NULL"),
    Index("documents_stemmers", "stemmer", "crawl", postgresql_where="stemmer IS NOT NULL"),
    Index("documents_old", "crawl", postgresql_where="stemmer IS NULL"),
    Index("documents_words", "words", postgresql_using="gin"),
    Index("documents_bands", "bands", postgresql_using="gin", postgresql_with={"fastupdate": "off"}),
    Index("documents_copies", "crawl", "original_digest", postgresql_where="original_digest IS NOT NULL"),
)

# The overlapping parts of a text whose positions do not fit in one tsvector. `start` and `length` count characters.
passages = private_table(
    "passages",
    *url_key(primary_key=True),
    Column("start", Integer, primary_key=True),
    NotNull("length", Integer),
    NotNull("stemmer", Name),
    NotNull("words", TSVECTOR),
    ForeignKeyConstraint(["crawl", "domain", "digest"], list(documents.primary_key), ondelete="CASCADE"),
    Index("passages_words", "words", postgresql_using="gin"),
)

# The versions of a site's template. `sample` has the start of the hash of each body that it was last checked against.
# A provisional one is to be learned again when its crawl comes to rest.
templates = private_table(
    "templates",
    Column("crawl", Name, primary_key=True),
    Column("domain", Name, primary_key=True),
    Column("site", Name, primary_key=True),
    Column("version", Integer, primary_key=True),
    NotNull("run", Integer),
    NotNull("since", Time),
    NotNull("repeated", ARRAY(BigInteger)),
    NotNull("containers", ARRAY(BigInteger)),
    NotNull("sample", ARRAY(BigInteger)),
    NotNull("sampled_at", Time),
    NotNull("is_provisional", Boolean),
    Index("templates_provisional", "crawl", postgresql_where="is_provisional"),
)

# The times during which exports of chunks left a page out as a copy.
omissions = private_table(
    "omissions",
    *url_key(primary_key=True),
    Column("since", Time, primary_key=True),
    NotNull("run", Integer),
    Column("until", Time),
    Column("until_run", Integer),
)

cookies = private_table(
    "cookies",
    *url_key(primary_key=True),
    NotNull("host_only", Boolean),
    NotNull("path", Text),
    NotNull("name", Text),
    NotNull("value", Text),
    NotNull("secure", Boolean),
    Column("expires", Double),
    NotNull("changed_at", Time),
    NotNull("http_only", Boolean, server_default="false"),
)

# The user and password of a seed's URL.
logins = private_table(
    "logins",
    Column("crawl", Name, primary_key=True),
    Column("domain", Name, primary_key=True),
    Column("origin", Name, primary_key=True),
    NotNull("header", Text),
)

# Pages that never answer a scrape, though nothing else says why any more. Triggers add a row for a `run` whose options
# changed, and for a `domain` that lost a cookie or a request's own headers. A row with neither is for the whole crawl.
cache_exclusions = private_table(
    "cache_exclusions",
    Column("id", BigInteger, Identity(always=True), primary_key=True),
    NotNull("crawl", Name),
    Column("run", Integer),
    Column("domain", Name),
    Index("cache_exclusions_by_crawl", "crawl", "domain"),
)
