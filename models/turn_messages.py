"""What a turn sends to Postgres: a `Claim`, then `Progress` as often as it likes, then an `End`."""

from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, NamedTuple

from models.records import (
    Access,
    Cookie,
    CrawlSettings,
    DomainState,
    HostState,
    Lease,
    Link,
    Result,
    RobotsFile,
    SpiderNews,
    weight,
)


class TurnId(NamedTuple):
    name: str  # the domain, or for an extra turn `DOMAIN#NUMBER`
    token: str  # from beat, in the Celery message
    claim: str  # random, so that a message that is delivered twice makes only one turn

    @property
    def domain(self) -> str:
        return self.name.partition("#")[0]

    @property
    def is_extra(self) -> bool:
        return "#" in self.name


@dataclass(slots=True)
class Findings:
    """What a turn has to store."""

    results: list[Result] = field(default_factory=list)
    links: list[Link] = field(default_factory=list)  # that go ahead of their page's result
    leased_ahead: list[str] = field(default_factory=list)  # digests, from commits that did not wait for the disk
    robots: list[RobotsFile] = field(default_factory=list)
    cookies: list[Cookie] = field(default_factory=list)
    host: HostState | None = None
    session: dict[str, Any] | None = None  # the login, for extra turns
    spider_news: tuple[int, SpiderNews] | None = None  # with the run that they are of

    def all_links(self) -> list[Link]:
        return self.links + [link for result in self.results for link in result.links]

    def weight(self) -> int:
        return weight(self.all_links(), sum(result.size for result in self.results))

    def without(self, results: list[Result], links: list[Link]) -> "Findings":
        gone = {id(one) for one in (*results, *links)}
        kept = [result for result in self.results if id(result) not in gone]
        return replace(self, results=kept, links=[link for link in self.links if id(link) not in gone])


class AddressUse(NamedTuple):
    """A turn's IP address, with the limits that hold there for its domain."""

    address: str
    interval: float
    concurrency: int
    own_concurrency: int  # the domain's


class AddressShare(NamedTuple):
    threads: int  # 0 turns it away
    is_crowded: bool  # other domains use the address, so each request needs a time slot
    is_contested: bool = False  # some have been turned away
    rest: float = 0.0  # seconds until it should come back, if it is turned away


class Handover(NamedTuple):
    """What a turn leaves for the crawl's next one on the domain. None keeps what is stored."""

    traps: bytes | None = None
    session: dict[str, Any] | None = None
    render_stats: dict[str, Any] | None = None


@dataclass(slots=True)
class Claim:
    """Takes the turn, and asks for its settings, the domain's state and its first URLs."""

    turn: TurnId
    queue: str | None  # that the Celery message came from
    root_domains: list[str]  # whose roots may put its URLs in scope
    urls_wanted: int = 8


@dataclass(slots=True)
class Progress:
    """Renews the lease, stores the findings, and asks for more."""

    turn: TurnId
    expires_at: datetime | None  # as the last reply gave it
    findings: Findings
    urls_wanted: int = 0
    threads_wanted: int = 1
    time_slots_wanted: int = 0
    refresh: bool = False  # asks for the settings again
    suspect: str | None = None  # the digest of the URL to blame if the worker dies now
    unshared: int | None = None  # once the domain is shared: the requests in flight that began without a permit
    is_busy: bool = False  # another worker could help
    address: AddressUse | None = None  # asks for a share of it


@dataclass(slots=True)
class End:
    """Stores the last findings, and hands back the domain with the URLs that are left."""

    turn: TurnId
    expires_at: datetime | None
    findings: Findings
    rest: float = 0.0  # seconds for which another turn would be of no use
    handover: Handover = field(default_factory=Handover)
    free_rest: float = 0.0  # like `rest`, but other domains or we are the cause, so it is not time spent on this one


Message = Claim | Progress | End


@dataclass(slots=True)
class Reply:
    """A turn that has lost its lease gets none."""

    crawl: str
    expires_at: datetime | None = None  # on the database's clock
    leases: list[Lease] = field(default_factory=list)
    settings: CrawlSettings | None = None
    domain_state: DomainState | None = None
    access: Access | None = None
    threads: int | None = None  # its part of the crawl's total concurrency
    time_slots: list[float] = field(default_factory=list)  # when the crawl's and the address's rate allow a request
    address: AddressShare | None = None
