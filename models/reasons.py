"""The codes in `frontier.reason`. Users filter on them, so a code is never renamed."""

from enum import StrEnum


class Reason(StrEnum):
    INVALID_URL = "invalid_url"
    INVALID_REQUEST = "invalid_request"
    URL_TOO_LONG = "url_too_long"
    OUT_OF_SCOPE = "out_of_scope"
    EXCLUDED = "excluded"
    NOT_INCLUDED = "not_included"
    MAX_DEPTH = "max_depth"
    MAX_PAGES = "max_pages"
    MAX_PAGES_PER_DOMAIN = "max_pages_per_domain"
    MAX_SECONDS_PER_DOMAIN = "max_seconds_per_domain"
    TOO_MANY_REDIRECTS = "too_many_redirects"
    ROBOTS_DISALLOWED = "robots_disallowed"
    CRAWL_DELAY_TOO_LONG = "crawl_delay_too_long"
    NOFOLLOW = "nofollow"
    UNSAFE = "unsafe"
    LOGIN_REQUIRED = "login_required"
    TRAP = "trap"
    NO_HTTPS = "no_https"
    ADDRESS_REFUSED = "address_refused"
    CANCELLED = "cancelled"
    NOT_REACHED = "not_reached"
    DEFERRED = "deferred"
    LOCAL_OUTAGE = "local_outage"
    NOT_SENT = "not_sent"
    SPIDER_CLOSED = "spider_closed"

    ROBOTS_UNREACHABLE = "robots_unreachable"
    DNS_ERROR = "dns_error"
    CONNECTION_ERROR = "connection_error"
    TLS_ERROR = "tls_error"
    TIMEOUT = "timeout"
    BAD_RESPONSE = "bad_response"
    HTTP_ERROR = "http_error"
    REDIRECT_LOOP = "redirect_loop"
    BLOCKED = "blocked"
    PROXY_ERROR = "proxy_error"
    TOO_LARGE = "too_large"
    HOST_DOWN = "host_down"
    CRASHED = "crashed"
    STORE_REFUSED = "store_refused"
    INTERNAL_ERROR = "internal_error"
    CALLBACK_ERROR = "callback_error"
    CALLBACK_TIMEOUT = "callback_timeout"
    LOGIN_FAILED = "login_failed"
    SESSION_ENDED = "session_ended"
    NO_BROWSER = "no_browser"
    RENDER_ERROR = "render_error"
    RENDER_TIMEOUT = "render_timeout"
    ACTION_FAILED = "action_failed"


CALLBACK_FAULTS = (Reason.CALLBACK_ERROR, Reason.CALLBACK_TIMEOUT)
ROBOTS_REFUSALS = (Reason.ROBOTS_DISALLOWED, Reason.CRAWL_DELAY_TOO_LONG)
SPIDER_FAULTS = (*CALLBACK_FAULTS, Reason.LOGIN_FAILED)
# The details of two skips, which statements tell from others with the same reason.
REL_NOFOLLOW = "rel=nofollow, under --obey-nofollow"
SCRIPTED_LINK = "its links are for a script to send, and not as GET"  # so a plain link to it is followed

EXPLANATIONS = {
    Reason.INVALID_URL: "it is not an http or https URL",
    Reason.INVALID_REQUEST: "its method, headers, rendering options or actions are wrong",
    Reason.URL_TOO_LONG: "the URL is longer than servers accept",
    Reason.OUT_OF_SCOPE: "it is outside the crawl's --scope",
    Reason.EXCLUDED: "it matches --exclude, or a job's excludePaths or list of file types",
    Reason.NOT_INCLUDED: "it matches no --include, or none of a job's includePaths",
    Reason.MAX_DEPTH: "it is deeper than --max-depth",
    Reason.MAX_PAGES: "the crawl reached --max-pages",
    Reason.MAX_PAGES_PER_DOMAIN: "its domain reached --max-pages-per-domain",
    Reason.MAX_SECONDS_PER_DOMAIN: "its domain reached --max-seconds-per-domain",
    Reason.TOO_MANY_REDIRECTS: "too many redirects led to it",
    Reason.ROBOTS_DISALLOWED: "robots.txt forbids it",
    Reason.CRAWL_DELAY_TOO_LONG: "robots.txt asks for a longer Crawl-delay than PGCRAWL_MAX_CRAWL_DELAY allows",
    Reason.NOFOLLOW: "every link to it says nofollow, or is on a page that does",
    Reason.UNSAFE: "the crawl is logged in, and a request for it may change something; --follow-unsafe fetches it",
    Reason.LOGIN_REQUIRED: "it asks for a login, although the crawl has one that other pages accept",
    Reason.TRAP: "it looks like part of an endless space of URLs; --allow-traps fetches it",
    Reason.NO_HTTPS: "the seed had no scheme and https did not answer, so http was tried",
    Reason.ADDRESS_REFUSED: "its address is not public; --allow-network permits one",
    Reason.CANCELLED: "the crawl was cancelled",
    Reason.NOT_REACHED: "the spider has not asked for it in this run",
    Reason.DEFERRED: "its callback is deferred until the crawl has no other URL left",
    Reason.NOT_SENT: "the spider dropped, replaced or answered the request before it was sent",
    Reason.SPIDER_CLOSED: "the spider closed the run",
    Reason.LOCAL_OUTAGE: "it waits for a fault on our side to clear, which costs it no attempt",
    Reason.CALLBACK_ERROR: "the spider raised an error; mend it and run `pgcrawl reextract`",
    Reason.CALLBACK_TIMEOUT: "the spider did not finish within PGCRAWL_CALLBACK_SECONDS",
    Reason.LOGIN_FAILED: "the spider could not log in",
    Reason.SESSION_ENDED: "the site no longer accepts the login; run the crawl again with new --cookies or credentials",
    Reason.NO_BROWSER: "it is to be rendered, and there is no browser",
    Reason.RENDER_ERROR: "the browser could not render it whole",
    Reason.RENDER_TIMEOUT: "its scripts did not finish, or the awaited element did not appear, within --timeout",
    Reason.ACTION_FAILED: "one of its actions could not be done in the browser",
    Reason.ROBOTS_UNREACHABLE: "robots.txt gave a server error, which forbids the whole site",
    Reason.DNS_ERROR: "its host name did not resolve",
    Reason.CONNECTION_ERROR: "the connection was refused or broke",
    Reason.TLS_ERROR: "TLS failed, or the certificate is not trusted",
    Reason.TIMEOUT: "the server did not answer within --timeout",
    Reason.BAD_RESPONSE: "the response was malformed or cut short",
    Reason.HTTP_ERROR: "the server answered 408, 429 or 5xx, or now refuses a page that it gave before",
    Reason.REDIRECT_LOOP: "its redirects lead back to it",
    Reason.BLOCKED: "a bot wall answered instead of the site",
    Reason.PROXY_ERROR: "the proxy failed or refused",
    Reason.TOO_LARGE: "the body is larger than --max-bytes",
    Reason.HOST_DOWN: "its host stopped answering",
    Reason.CRASHED: "the page crashes or hangs the parser",
    Reason.STORE_REFUSED: "Postgres refused the result",
    Reason.INTERNAL_ERROR: "pgcrawl raised an error on it; the worker's log has the traceback",
}
