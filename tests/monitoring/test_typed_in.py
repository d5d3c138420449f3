import re

import pytest

from models.errors import UsageError
from pgcrawl.server import typed_in


def test_a_rate_is_understood_or_refused():
    meanings = {"5/s": "5/s", "0": "0", " 30 / Min ": "30/m", "100 pages an hour": "100/h", ".5 per second": "0.5/s"}
    assert {text: typed_in.rate(text) for text in meanings} == meanings
    for text in ("", "fast", "-1/s", "5/d", "5/ms", "1e3", "1,5/s", "9" * 20, "\N{ARABIC-INDIC DIGIT FIVE}/s"):
        with pytest.raises(UsageError, match="is not a rate"):
            typed_in.rate(text)


def test_a_list_is_understood_as_it_is_pasted():
    urls = ["http://a.com/x", "b.org"]
    for shape in (
        "- {}\n* {}",
        "1. {}\n2) {}",
        "\N{BULLET} {}\N{LINE SEPARATOR}\N{BULLET}\t{}",
        "{},\n{};",
        '[\n  "{}",\n  "{}"\n]',
        '["{}", "{}"]',
        '["{}","{}"]',
        "<{}> <{}>",
        "[One]({})\n- [Two]({})",
        "# mine\n\n\ufeff{}\u200b\n{}",
        "Name\tWebsite\nAcme Inc\t{}\t12\n\t{}\tBest Ltd",
    ):
        assert typed_in.seeds([shape.format(*urls)]) == urls, shape


def test_a_line_that_is_not_understood_is_named_and_never_dropped():
    for line in ("intranet", "Acme\t12", "see http://a.com/", "http://a.com,Acme", "a.com\thtp://b.com", "my site.zzz"):
        with pytest.raises(UsageError, match=re.escape(repr(line))):
            typed_in.seeds([line, "http://c.com/"])


def test_a_line_is_split_only_between_urls():
    for gap in (" ", "\t", ",", ", ", ";", " , ", "\r\n"):
        for urls in (["http://a.com/", "https://b.com/x"], ["a.com", "b.org/x"]):
            assert typed_in.seeds([gap.join(urls)]) == urls
    for url in ("http://a.com/my  file.pdf", "http://a.com/?to=x,http://b.com/", "http://a.com/1,2;v=3"):
        assert typed_in.seeds([url, f"{url} http://c.com/"]) == [url, url, "http://c.com/"]
