"""Postgres's text search: words from text, queries in each language, and the pages that match."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, text

from models.database import AnyRow

DEFAULT_STEMMER, NO_STEMMER = "english", "simple"
MARK, GAP = "\x01", "\x02"  # in a headline: on both sides of a match, and between two fragments


class Term(NamedTuple):
    phrase: str  # a tsquery of one word, or of several in a row
    is_excluded: bool


class Place(NamedTuple):
    """Of a hit, in the order of all."""

    score: float
    url: str
    crawl: str


class Query(NamedTuple):
    """A page matches if it meets all the terms of one clause."""

    clauses: tuple[tuple[Term, ...], ...]

    @classmethod
    def of(cls, tsquery: str) -> "Query":
        """From websearch_to_tsquery, which nests nothing but phrases, and whose words hold no space."""

        def term(written: str) -> Term:
            phrase = written.lstrip("!")
            return Term(phrase, (len(written) - len(phrase)) % 2 == 1)

        return cls(tuple(tuple(map(term, clause.split(" & "))) for clause in tsquery.split(" | ") if clause))

    def bounded(self) -> "Query":
        """Without the clauses that only exclude, which would match nearly every page."""
        return Query(tuple(clause for clause in self.clauses if not all(term.is_excluded for term in clause)))

    def whole(self) -> str:
        return " | ".join(" & ".join(f"{'!' * t.is_excluded}({t.phrase})" for t in clause) for clause in self.clauses)

    def any_of(self, *, excluded: bool = False) -> str:
        return " | ".join(t.phrase for clause in self.clauses for t in clause if excluded or not t.is_excluded)


_OURS = "cfgnamespace = 'pg_catalog'::regnamespace"
_STEMMERS = text(f"SELECT cfgname::text FROM pg_ts_config WHERE {_OURS}")
_HAS_PAGES = """(SELECT min(crawl) = coalesce(:crawl, min(crawl)) FROM engine.documents
                 WHERE stemmer {} AND crawl >= coalesce(:crawl, ''))"""
_QUERIES = text(f"""
    SELECT cfgname::text AS stemmer, websearch_to_tsquery(oid::regconfig, :words)::text AS query,
           {_HAS_PAGES.format("= cfgname::text")} OR cfgname = '{DEFAULT_STEMMER}' AND {_HAS_PAGES.format("IS NULL")}
               AS is_in_use
    FROM pg_ts_config WHERE {_OURS}
""")

# A tsvector keeps 255 positions of a word, and none beyond 16,383. One that is full may have lost some.
_VECTORS = text("""
    SELECT words::text, EXISTS (
        SELECT FROM unnest(words) WHERE cardinality(positions) >= 255 OR positions[cardinality(positions)] >= 16383
    ) AS is_full
    FROM unnest(CAST(:titles AS text[]), CAST(:texts AS text[])) WITH ORDINALITY AS given(title, text, place),
    LATERAL (SELECT setweight(to_tsvector(CAST(:stemmer AS regconfig), title), 'A')
                    || to_tsvector(CAST(:stemmer AS regconfig), text) AS words OFFSET 0) vector
    ORDER BY place
""")

# The planner does not count the cost of fetching each page's words from TOAST, and so would rather read them all.
_USE_INDEXES = text("SELECT set_config('enable_seqscan', 'off', true), set_config('jit', 'off', true)")
# A split page is judged by all its passages together: each term may be met, or broken, in any of them.
_MATCHES = f"""
    SELECT crawl, domain, digest, url, ts_rank(words, {{whole}}, 1) AS score, {{number}} AS query, NULL::int AS start
    FROM engine.documents
    WHERE words @@ {{whole}} AND NOT is_split AND coalesce(stemmer, '{DEFAULT_STEMMER}') = ANY ({{stemmers}})
      AND crawl = coalesce(:crawl, crawl)
    UNION ALL
    SELECT crawl, domain, digest,
           (SELECT url FROM engine.documents WHERE (crawl, domain, digest) = (p.crawl, p.domain, p.digest)),
           max(ts_rank(words, {{whole}}, 1)), {{number}},
           (array_agg(start ORDER BY words @@ {{whole}} DESC, ts_rank(words, {{any}}) DESC, start))[1]
    FROM (SELECT * FROM engine.passages
          WHERE words @@ {{any}} AND stemmer = ANY ({{stemmers}}) AND crawl = coalesce(:crawl, crawl) OFFSET 0) p
    GROUP BY crawl, domain, digest HAVING {{condition}}
"""
_SEARCH = """
    SELECT m.*, coalesce(d.title, p.title) AS title, d.stemmer, p.sha256, p.content_type, p.charset,
           p.headers->>'content-type' AS type_header
    FROM (SELECT * FROM ({matches}) matches WHERE {is_later} ORDER BY score DESC, url, crawl LIMIT :limit) m
    CROSS JOIN LATERAL (
        SELECT * FROM engine.documents WHERE (crawl, domain, digest) = (m.crawl, m.domain, m.digest) OFFSET 0
    ) d
    CROSS JOIN LATERAL (
        SELECT * FROM engine.current_fetches WHERE (crawl, domain, digest) = (m.crawl, m.domain, m.digest) OFFSET 0
    ) p
    ORDER BY m.score DESC, m.url, m.crawl
"""
_IS_LATER = "(-score, url, crawl) > (-CAST(:score AS real), :url, :of_crawl)"
_MATCHED_TEXT = text("""
    SELECT coalesce(substr(d.text, p.start + 1, p.length), left(d.text, :most)) FROM engine.documents d
    LEFT JOIN engine.passages p ON (p.crawl, p.domain, p.digest, p.start) = (d.crawl, d.domain, d.digest, :start)
    WHERE (d.crawl, d.domain, d.digest) = (:crawl, :domain, :digest)
""")
_FRAGMENTS = f"StartSel={MARK}, StopSel={MARK}, FragmentDelimiter={GAP}, MaxFragments=2, MaxWords=20, MinWords=8"
_HEADLINE = text(f"SELECT ts_headline(CAST(:stemmer AS regconfig), :text, CAST(:query AS tsquery), '{_FRAGMENTS}')")


def stemmers(connection: Connection) -> set[str]:
    """The names of this server's own text search configurations."""
    return set(connection.scalars(_STEMMERS))


def vectors(connection: Connection, stemmer: str, titles: list[str], texts: list[str]) -> Sequence[AnyRow]:
    return connection.execute(_VECTORS, {"stemmer": stemmer, "titles": titles, "texts": texts}).all()


def queries(connection: Connection, words: str, crawl: str | None) -> dict[Query, list[str]]:
    """What the words mean to each stemmer that has pages. One to which they are all stop words is left out."""
    rows = connection.execute(_QUERIES, {"words": words, "crawl": crawl}).all()
    as_written = next(Query.of(row.query) for row in rows if row.stemmer == NO_STEMMER)
    if as_written != as_written.bounded():
        return {}
    found: dict[Query, list[str]] = {}
    for row in [row for row in rows if row.is_in_use] or [row for row in rows if row.stemmer == DEFAULT_STEMMER]:
        if (query := Query.of(row.query).bounded()).clauses:
            found.setdefault(query, []).append(row.stemmer)
    return found


def search(
    connection: Connection, asked: dict[Query, list[str]], crawl: str | None, limit: int, after: Place | None = None
) -> Sequence[AnyRow]:
    """A row's `query` is the place of the one that it met, and its `start` that of its best passage."""
    values: dict[str, Any] = {"crawl": crawl, "limit": limit}
    if after:
        values |= {"score": after.score, "url": after.url, "of_crawl": after.crawl}

    def bound(value: object, kind: str = "tsquery") -> str:
        values[name := f"value{len(values)}"] = value
        return f"CAST(:{name} AS {kind})"

    def is_met(term: Term) -> str:
        return f"{'NOT ' * term.is_excluded}bool_or(words @@ {bound(term.phrase)})"

    matches = (
        _MATCHES.format(
            number=number,
            whole=bound(query.whole()),
            any=bound(query.any_of(excluded=True)),
            stemmers=bound(own_stemmers, "text[]"),
            condition=" OR ".join(" AND ".join(map(is_met, clause)) for clause in query.clauses),
        )
        for number, (query, own_stemmers) in enumerate(asked.items())
    )
    connection.execute(_USE_INDEXES)
    statement = _SEARCH.format(matches="UNION ALL".join(matches), is_later=_IS_LATER if after else "true")
    return connection.execute(text(statement), values).all()


def matched_text(connection: Connection, hit: AnyRow, most: int) -> str:
    key = {name: getattr(hit, name) for name in ("crawl", "domain", "digest", "start")}
    return connection.scalar(_MATCHED_TEXT, key | {"most": most}) or ""


def headline(connection: Connection, stemmer: str, query: Query, text: str) -> str:
    return str(connection.scalar(_HEADLINE, {"stemmer": stemmer, "query": query.any_of(), "text": text}))
