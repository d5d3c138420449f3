"""A crawl's cookies and logins, which all its workers share."""

from collections.abc import Iterable, Sequence

from sqlalchemy import Connection, text

from models.database import to_json
from models.pipeline import Executor
from models.records import Access, Cookie

_KEY = "md5(concat_ws(' ', host_only, length(path), path, name))::uuid"

# Turns on several subdomains write their parent's cookies, so these are sorted too.
_SAVE_COOKIES = text(f"""
    INSERT INTO engine.cookies AS k (crawl, domain, digest, host_only, path, name, value, secure, expires, http_only,
                                     changed_at)
    SELECT crawl, domain, {_KEY}, host_only, path, name, value, secure, expires, http_only, clock_timestamp()
    FROM json_to_recordset(:cookies) AS r(
        crawl text, domain text, host_only boolean, path text, name text, value text, secure boolean, expires float,
        http_only boolean)
    ORDER BY 1, 2, 3
    ON CONFLICT (crawl, domain, digest) DO UPDATE
    SET value = excluded.value, secure = excluded.secure, expires = excluded.expires, http_only = excluded.http_only,
        changed_at = CASE WHEN k.value = excluded.value THEN k.changed_at ELSE excluded.changed_at END
""")

_DROP_COOKIES = text(f"""
    DELETE FROM engine.cookies k USING (
        SELECT crawl, domain, {_KEY} AS digest
        FROM json_to_recordset(:cookies) AS r(crawl text, domain text, host_only boolean, path text, name text)
    ) r
    WHERE (k.crawl, k.domain, k.digest) = (r.crawl, r.domain, r.digest)
""")

# One that the site has set meanwhile, with another path or reach, would be sent beside the new one.
_DROP_NAMESAKES = text("""
    DELETE FROM engine.cookies k USING json_to_recordset(:cookies) AS r(domain text, name text)
    WHERE k.crawl = :crawl AND (k.domain, k.name) = (r.domain, r.name)
""")

_NOTE_DOMAINS = text("""
    UPDATE engine.controls
    SET cookie_domains = ARRAY(SELECT DISTINCT unnest(cookie_domains || CAST(:domains AS text[]))) WHERE crawl = :crawl
""")

_SAVE_LOGINS = text("""
    INSERT INTO engine.logins (crawl, domain, origin, header)
    SELECT * FROM json_to_recordset(:logins) AS r(crawl text, domain text, origin text, header text) ORDER BY 1, 2, 3
    ON CONFLICT (crawl, domain, origin) DO UPDATE SET header = excluded.header
""")

_READ = text("""
    SELECT r.own,
           (SELECT json_agg(json_build_array(k.domain, k.host_only, k.path, k.name, k.value, k.secure, k.expires,
                                             k.http_only) ORDER BY k.changed_at)
            FROM string_to_array(r.domain, '.') labels, generate_subscripts(labels, 1) n CROSS JOIN LATERAL (
                SELECT * FROM engine.cookies WHERE crawl = r.crawl AND domain = array_to_string(labels[n:], '.')
                OFFSET 0
            ) k
            WHERE NOT k.host_only OR (r.own AND k.domain = r.domain)),
           (SELECT json_object_agg(origin, header) FROM engine.logins WHERE crawl = r.crawl AND domain = r.domain),
           (SELECT to_json(cookie_domains) FROM engine.controls WHERE crawl = r.crawl)
    FROM json_to_recordset(:turns) AS r(crawl text, domain text, own boolean)
""")


def save_cookies(connection: Executor, cookies: Iterable[tuple[str, Cookie]]) -> None:
    """Each with its crawl. One that expires at 0 is removed."""
    latest = {(crawl, *cookie[:4]): cookie._asdict() | {"crawl": crawl} for crawl, cookie in cookies}
    if latest:
        connection.execute(_SAVE_COOKIES, {"cookies": to_json(list(latest.values()))})
    if dropped := [row for row in latest.values() if row["expires"] == 0]:
        connection.execute(_DROP_COOKIES, {"cookies": to_json(dropped)})


def give_cookies(connection: Connection, crawl: str, cookies: Sequence[Cookie]) -> None:
    """A user's, for a crawl that has been started. From then on it counts as logged in."""
    if cookies:
        names = [{"domain": cookie.domain, "name": cookie.name} for cookie in cookies]
        connection.execute(_DROP_NAMESAKES, {"crawl": crawl, "cookies": to_json(names)})
        save_cookies(connection, [(crawl, cookie) for cookie in cookies])
        connection.execute(_NOTE_DOMAINS, {"crawl": crawl, "domains": list({cookie.domain for cookie in cookies})})


def save_logins(connection: Connection, logins: dict[tuple[str, str, str], str]) -> None:
    """Authorization headers, by crawl, domain and origin."""
    if logins:
        rows = [dict(zip(("crawl", "domain", "origin", "header"), (*key, v), strict=True)) for key, v in logins.items()]
        connection.execute(_SAVE_LOGINS, {"logins": to_json(rows)})


def read(connection: Executor, wanted: list[tuple[str, str, bool]]) -> list[Access]:
    """For each crawl and domain, in their order, and whether the host's own cookies are wanted too."""
    if not wanted:
        return []
    asked = [{"crawl": crawl, "domain": domain, "own": own} for crawl, domain, own in wanted]
    rows = connection.execute(_READ, {"turns": to_json(asked)}).all()
    return [
        Access([Cookie(*row) for row in cookies or ()], logins or {}, own, given)
        for own, cookies, logins, given in rows
    ]
