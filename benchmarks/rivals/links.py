"""Link following for the rivals. It is far faster than their own, which builds a request for every link."""

from collections.abc import Iterable, Iterator
from urllib.parse import urljoin


def new_links(page: str, references: Iterable[str], known: set[str]) -> Iterator[str]:
    home = urljoin(page, "/")
    for reference in set(references):
        url = urljoin(page, reference).partition("#")[0]
        if url not in known and url.startswith(home):
            known.add(url)
            yield url
