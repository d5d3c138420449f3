import pytest

from models.options import CrawlOptions
from tasks.fetch.exchange import HttpRequest, prepare, with_referrer
from tasks.policy.referrers import DEFAULT_POLICY, page_policy, referrer
from tasks.policy.urls import normalise

PAGE = normalise("https://me:secret@a.test:8443/page?q=1#part")
URL, ORIGIN = "https://a.test:8443/page?q=1", "https://a.test:8443/"
TARGETS = [normalise(url) for url in ("https://a.test:8443/next", "https://a.test/next", "http://a.test:8443/next")]


@pytest.mark.parametrize(
    ("header", "meta", "sent"),
    [
        ("", "", [URL, ORIGIN, ""]),
        ("unheard-of", "", [URL, ORIGIN, ""]),
        ("origin, Same-Origin, unheard-of", "", [URL, "", ""]),
        ("no-referrer-when-downgrade", "", [URL, URL, ""]),
        ("unsafe-url", "never", ["", "", ""]),
        ("", "origin", [ORIGIN] * 3),
    ],
)
def test_what_a_page_tells_its_own_origin_another_and_plain_http(header, meta, sent):
    assert [referrer(PAGE, target, page_policy(header, meta)) for target in TARGETS] == sent


def test_of_a_very_long_url_only_the_origin_is_sent():
    assert referrer(normalise(ORIGIN + "x" * 5000), PAGE, DEFAULT_POLICY) == ORIGIN


def test_what_a_redirect_has_cut_off_does_not_come_back():
    request, sent = HttpRequest(PAGE, headers={"referer": URL}), []
    for target in (TARGETS[0], TARGETS[1], TARGETS[0], TARGETS[2], TARGETS[0]):
        request = request.redirected(302, target)
        sent.append(prepare(target.href, CrawlOptions(), headers=request.headers).headers.get("Referer"))
    assert sent == [URL, ORIGIN, ORIGIN, None, None]


@pytest.mark.parametrize(
    ("crawls", "own", "sent"),
    [
        ((), None, URL),
        (("referer: a",), None, "a"),
        (("Referer: a",), {"REFERER": "b"}, "b"),
        (("Referer:",), {}, None),
    ],
)
def test_a_users_own_referer_wins(crawls, own, sent):
    options = CrawlOptions(headers=crawls)
    assert prepare(URL, options, headers=with_referrer(own, URL, options)).headers.get("Referer") == sent


def test_accept_language_can_be_replaced_or_left_out():
    choices = [(), ("accept-language: de",), ("Accept-Language:",)]
    sent = [prepare(URL, CrawlOptions(headers=lines)).headers.get("Accept-Language") for lines in choices]
    assert sent == ["en-US,en;q=0.9,*;q=0.5", "de", None]
