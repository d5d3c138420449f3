import itertools
import os
import signal

import psutil
import pytest

from models.settings import get_settings
from tasks.extract import readers
from tasks.extract.readers import outline_all, read_all
from tasks.extract.reading import Source, Wanted
from tests.support.documents import SENTENCE, docx, line, pdf
from tests.support.waiting import until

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


class Cursed(str):
    """A URL that does something to the process that receives it."""

    def __reduce__(self):
        return {"hangs": (signal.pause, ()), "crashes": (os.abort, ()), "swells": (bytearray, (3 * 10**9,))}[self]


@pytest.mark.slow
@pytest.mark.parametrize("curse", ["hangs", "crashes", "swells"])
def test_a_document_that_fails_its_reader_costs_no_other(monkeypatch, curse):
    monkeypatch.setattr(get_settings(), "parse_seconds", 2 if curse == "hangs" else 60)
    sources = [page("<p>One"), Source(Cursed(curse), docx(), None), Source("", pdf(line(SENTENCE)), None)]
    found = [reading for _, reading in read_all(((0, source, Wanted(text=True)) for source in sources), processes=1)]
    assert [one.text or one.problem for one in found] == ["One", "too_costly", SENTENCE]


@pytest.mark.slow
def test_a_page_whose_markdown_fails_comes_as_plain_text(monkeypatch, caplog):
    pack = readers._packed
    monkeypatch.setattr(readers, "_packed", lambda wanted: pack(Cursed("crashes") if wanted.markdown else wanted))
    [(_, found)] = read_all([(0, page("<h1>One</h1><p>2*3"), MARKDOWN)], processes=1)
    assert (found.markdown, found.problem) == (r"One 2\*3", None)
    assert "http://site.test/ is read as plain text, since its reader died" in caplog.text


@pytest.mark.slow
def test_processes_are_added_for_long_work_only_and_end_when_idle(monkeypatch):
    before, pool = set(psutil.Process().children()), readers.start_readers(3, readers.MOST_BYTES, idle_seconds=0.5)
    monkeypatch.setattr(readers, "_pools", lambda: lambda _: pool)

    def started():
        return len(set(psutil.Process().children()) - before)

    assert {started() for _ in read_all([(0, page("<p>One"), MARKDOWN)] * 3, processes=3)} == {1}
    readings = read_all(itertools.repeat((0, page("<p>One" * 300), MARKDOWN)), processes=3)
    until(lambda: [*itertools.islice(readings, 50)] and started() == 3)
    readings.close()
    until(lambda: started() == 0)
