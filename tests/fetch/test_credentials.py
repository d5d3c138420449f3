import pytest

from models.options import CrawlOptions
from tasks.fetch.credentials import Credentials
from tasks.fetch.exchange import prepare
from tasks.policy.urls import normalise


@pytest.mark.parametrize(
    ("seed", "url", "sent"),
    [
        ("http://a.test", "https://a.test/", True),
        ("https://a.test", "http://a.test/", False),
        ("https://a.test", "https://a.test:8443/", False),
        ("https://a.test", "https://www.a.test/", False),
    ],
)
def test_a_private_header_never_leaves_its_origin_except_for_https(seed, url, sent):
    credentials, request = Credentials(), prepare(url, CrawlOptions())
    credentials.trust(seed)
    credentials.sign(request, normalise(url), ("X-Pass: 1",))
    assert ("X-Pass" in request.headers) == sent
