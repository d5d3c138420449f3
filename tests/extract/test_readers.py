import itertools

import pytest

from tasks.extract.readers import outline_all, read_all
from tasks.extract.reading import Source, Wanted

MARKDOWN = Wanted(markdown=True)


def page(html):
    return Source("http://site.test/", html.encode(), "text/html")


def test_readings_keep_their_order_among_jobs_of_every_kind():
    sources = [page("<h1>One</h1>"), None, Source("", b"two", "text/plain"), Source("", b"{}", "application/json")] * 40
    found = list(read_all((number, source, MARKDOWN) for number, source in enumerate(sources)))
    assert [key for key, _ in found] == list(range(160))
    shown = [reading and (reading.problem or reading.markdown.strip()) for _, reading in found]
    assert shown == ["# One", None, "two", "not_text"] * 40


@pytest.mark.parametrize(("padding", "most_taken"), [(0, 40), (10**6, 5)])
def test_only_a_few_jobs_and_bytes_are_taken_ahead_of_the_caller(padding, most_taken):
    numbers, source = itertools.count(), page("<p>Text</p>" + " " * padding)
    readings = read_all(((number, source, MARKDOWN) for number in numbers), processes=1)
    assert next(readings)[0] == 0
    readings.close()
    assert 1 < next(numbers) <= most_taken


def test_only_web_pages_have_outlines():
    sources = [page("<p>One</p>"), Source("", b"two", "text/plain"), page("%PDF-1.4 "), page("<p>Three</p>")]
    assert len(list(outline_all(sources, processes=1))) == 2
