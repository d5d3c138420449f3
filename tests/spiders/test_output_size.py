"""What a callback that yields very much costs its own process, and the worker."""

import pickle
import tempfile
import tracemalloc

import orjson
import pytest

from models.records import Link, items_digest
from pgcrawl import Request, Spider
from tasks.spider.calling import _collect
from tasks.turn.ahead import link_pieces


def test_small_items_take_little_more_memory_than_their_json():
    tracemalloc.start()
    try:
        _collect(Spider(), ({"n": n} for n in range(5000)))
        assert tracemalloc.get_traced_memory()[1] < 5000 * 100
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("has_disk", [True, False])
def test_large_output_reaches_the_worker_through_a_file_that_leaves_no_trace(tmp_path, monkeypatch, has_disk):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path if has_disk else tmp_path / "missing"))
    items = [{"text": str(n) * 400_000} for n in range(10)]
    requests = [Request(f"http://a.test/{n}", meta=item) for n, item in enumerate(items)]
    message = pickle.dumps(_collect(Spider(), items + requests))
    output = pickle.loads(message)
    assert (len(message) < 1000) == has_disk and not list(tmp_path.iterdir())
    assert [item for piece in output.items.pieces for item in orjson.loads(piece.items)] == items
    assert [piece.before for piece in output.items.pieces] == [0, 2, 4, 6, 8]
    assert items_digest(output.items) == items_digest(orjson.dumps(items))
    assert [orjson.loads(request.meta) for request in output.requests] == items


def test_headers_count_towards_the_limit_of_a_call():
    request = Request("http://a.test/", headers={"X-Large": "x" * 10**6})
    with pytest.raises(ValueError, match="more than 100,000,000 bytes"):
        _collect(Spider(), [request] * 101)


def test_requests_with_large_bodies_are_committed_a_few_at_a_time():
    link = Link("test", "a.test", "d", "http://a.test/", 1, None, "", body="00" * 100_000)
    assert list(map(len, link_pieces([link] * 7))) == [3, 3, 1]
