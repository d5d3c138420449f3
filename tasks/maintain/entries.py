"""Makes a page's entry in the index from what was read of it, and stores it."""

import contextlib
import re
import unicodedata
from collections.abc import Container, Iterator
from datetime import date
from typing import Any, NamedTuple

import orjson

from models import records
from models.database import AnyRow, Connection
from models.queries.storage import index
from tasks.extract import similarity
from tasks.extract.hyperlinks import Hyperlinks
from tasks.extract.problems import EMPTY
from tasks.extract.reading import Reading
from tasks.extract.relations import canonical_in_header
from tasks.fetch.exchange import as_sent
from tasks.maintain.passages import Passage, passages_of, stemmer_for
from tasks.policy.identity import digest_of
from tasks.policy.urls import MAX_URL_LENGTH, Resolver, normalise

STORE_REFUSED = "store_refused"
_COMPARED_CHARACTERS = 2_000_000
_STORED_CHARACTERS = 100_000_000  # of text and Markdown together: a statement must stay under a gigabyte
_NUL_IN_JSON = re.compile(r"(\\\\)|\\u0000")


class Entry(NamedTuple):
    columns: dict[str, Any]
    passages: list[Passage]

    def reduced(self) -> Iterator["Entry"]:
        """What to try in turn when Postgres refuses it."""
        yield Entry(self.columns | {"structured": None}, self.passages)
        nothing = dict.fromkeys(("title", "text", "markdown", "description", "author", "language", "structured"))
        yield Entry(self.columns | nothing | _hyperlinks(None) | {"problem": STORE_REFUSED}, [Passage(0, 0, "")])


def storable(text: str | None) -> str | None:
    return text and records.storable(text)


def composed(text: str | None) -> str | None:
    """A letter and its accent become one character, as people type them."""
    return text and unicodedata.normalize("NFC", text)


def _json(value: object) -> str | None:
    with contextlib.suppress(orjson.JSONEncodeError):
        return None if value is None else _NUL_IN_JSON.sub(r"\1", orjson.dumps(value).decode())
    return None


def _canonical(page: AnyRow, stated: str | None, ignored: tuple[str, ...]) -> dict[str, Any]:
    own, stated = normalise(page.url), stated or canonical_in_header(as_sent(page.link_header or ""))
    target = Resolver(own).resolve(stated) if own and stated else None
    target = target if target and len(target.href) <= MAX_URL_LENGTH else None
    digest = digest_of(target, ignored) if target else None
    # All the hash routes of an app come with the canonical link of its one document.
    is_other = target not in (None, own) and digest != page.digest.replace("-", "")
    return {
        "canonical": target.href if target else None,
        "canonical_domain": target.domain if target and is_other else None,
        "canonical_digest": digest if is_other else None,
    }


def _hyperlinks(found: Hyperlinks | None) -> dict[str, Any]:
    anchors = found.anchors if found else []
    return {
        "anchor_urls": [anchor.url for anchor in anchors],
        "anchor_texts": [composed(storable(anchor.text)) for anchor in anchors],
        "anchor_rels": [storable(anchor.rel) for anchor in anchors],
        "meta_robots": found and storable(found.robots),
        "meta_description": found and composed(storable(found.description)),
    }


def columns_of(page: AnyRow, reading: Reading, ignored: tuple[str, ...], stemmers: Container[str]) -> dict[str, Any]:
    if len(reading.main_text or "") + len(reading.markdown or "") > _STORED_CHARACTERS:
        reading = Reading(metadata=reading.metadata, hyperlinks=reading.hyperlinks, problem=STORE_REFUSED)
    metadata, text = reading.metadata or {}, composed(storable(reading.main_text))
    # What has no text, or too much to compare, is a copy only of the very same bytes.
    compared = text if text and len(text) <= _COMPARED_CHARACTERS else page.sha256.hex()
    return {
        **{name: getattr(page, name) for name in ("crawl", "domain", "digest", "url")},
        **{name: storable(metadata.get(name)) for name in ("description", "author", "language")},
        **_canonical(page, reading.hyperlinks.canonical if reading.hyperlinks else None, ignored),
        **_hyperlinks(reading.hyperlinks),
        **similarity.fingerprint(compared, page.crawl)._asdict(),
        "title": composed(page.title or storable(metadata.get("title"))),
        "text": text,
        "markdown": storable(reading.markdown),
        "published": date.fromisoformat(metadata["published"]) if metadata.get("published") else None,
        "structured": _json(metadata.get("structured")),
        "problem": reading.problem or (None if (text or reading.markdown or "").strip() else EMPTY),
        "stemmer": stemmer_for(metadata.get("language"), stemmers),
    }


def with_words(connection: Connection, columns: dict[str, Any]) -> Entry:
    return Entry(columns, passages_of(connection, columns["stemmer"], columns["title"] or "", columns["text"] or ""))


def store(connection: Connection, entry: Entry) -> bool:
    """Returns whether the page repeats another. It needs `index.lock`."""
    own = entry.columns
    has_canonical = bool(own["canonical_digest"])
    others = index.candidates(connection, own["crawl"], own["digest"], own["bands"], has_canonical=has_canonical)
    original = next((o for o in others if similarity.likeness(own["sketch"], o.sketch) >= similarity.SIMILAR), None)
    marks = {
        "bands": None if original else own["bands"],
        "original_domain": original and original.domain,
        "original_digest": original and original.digest,
    }
    index.add(connection, own | marks, entry.passages)
    return original is not None
