import pytest

from tasks.extract.changes import gist
from tasks.extract.reading import Source, Wanted, read
from tasks.extract.similarity import SIMILAR, fingerprint, likeness


def markdown(html, url="http://a.test/", **wanted):
    return read(Source(url, html.encode(), "text/html", "utf-8"), Wanted(markdown=True, **wanted)).markdown


def test_markdown_has_the_main_content_with_its_code_and_tables():
    html = """<header>Site</header><nav>Menu</nav><main><h1>Title<a class=headerlink href=#t>¶</a></h1>
        <p>See <a href="../b">this</a>.</p>
        <pre><code class="language-python">if a &lt; <b>b</b>:\n    *c*\n\n```</code></pre>
        <table><tr><th>Key<th>Value<tr><td>a|b<td><code>1</code></table></main><footer>Legal</footer>"""
    assert markdown(html, "http://a.test/docs/a/") == (
        "# Title\n\nSee [this](http://a.test/docs/b).\n\n````python\nif a < b:\n    *c*\n\n```\n````\n\n"
        "| Key | Value |\n| --- | --- |\n| a\\|b | `1` |"
    )


def test_markdown_of_the_postgres_manual_leaves_out_its_navigation(manual):
    text = markdown((manual / "datatype-numeric.html").read_text(), "http://a.test/")
    assert "| `smallint` | 2 bytes | small-range integer | -32768 to +32767 |" in text
    assert "```\nNUMERIC(precision, scale)\n```" in text
    assert "[Prev]" not in text


@pytest.mark.parametrize(
    ("html", "expected"),
    [
        ("<header>Site</header>" + "<article><header><h2>H</h2></header>t</article>" * 2, "## H\n\nt\n\n## H\n\nt"),
        ("<div class='layout sidebar'><h2>H</h2><p>text</p></div>", "## H\n\ntext"),
        ("<div class=sidebar><a href=a>A long list of links</a></div><p>text", "text"),
        ("<h3><button>Q</button></h3> <div hidden>A</div><p hidden>no<p><button>Buy</button>", "### Q\n\nA"),
        ("<table><tr><td><pre>1\n2</pre><td><pre>a\n  b</pre></table>", "```\na\n  b\n```"),
        ("<table><tr><td>x<td>y<tr><td>z<td><pre>a\nb</pre></table>", "x\n\ny\n\nz\n\n```\na\nb\n```"),
    ],
)
def test_content_is_kept_wherever_a_layout_puts_it(html, expected):
    assert markdown(html, "http://a.test/") == expected


def test_no_text_is_lost_to_deep_nesting():
    assert "deep" in markdown("<div>" * 5000 + "deep", "http://a.test/")


@pytest.mark.parametrize(
    ("old", "new", "differ"),
    [
        ("<p class=a>x</p>", "<div>\n x</div>", False),
        ("x<p>Generated at 2030-01-31T10:00:00Z", "x<p>Generated at 2030-02-01T11:30:05Z", False),
        ("x<p>Last updated on Jan 31, 2030.", "x<p>Last updated on Feb 01, 2030.", False),
        ("<a href='/a?token=1'>x</a>", "<a href='/a?token=2'>x</a>", False),
        ("<a href='/v1.zip'>x</a>", "<a href='/v2.zip'>x</a>", True),
        ("Page generated in 0.12 s", "Page generated in 0.31 s", False),
        ("Now 2030-01-31 10:02:41", "Now 2030-02-01 08:17:09", False),
        ("<time>3 minutes ago</time>", "<time>an hour ago</time>", False),
        ("The plant generated 500 MW", "The plant generated 900 MW", True),
        ("Exam on 2030-01-05 09:00:00", "Exam on 2030-03-19 14:30:00", True),
        ("<pre>if a:\n  b\n  c</pre>", "<pre>if a:\n  b\nc</pre>", True),
        ("It costs 10.50", "It costs 10.60", True),
        ("We open at 9:00 on 2030-01-31", "We open at 9:30 on 2030-01-31", True),
    ],
)
def test_only_what_a_page_says_counts_as_a_change(old, new, differ):
    assert (gist(old.encode(), "text/html") != gist(new.encode(), "text/html")) == differ


@pytest.mark.parametrize("word", [lambda n: f"word{n} ", lambda n: chr(0x4E00 + n)])
def test_likeness_follows_the_share_of_text_in_common(word):
    first, near, far = (fingerprint("".join(map(word, range(n, n + 2000))), "crawl") for n in (0, 20, 400))
    assert likeness(first.sketch, near.sketch) > SIMILAR > likeness(first.sketch, far.sketch) > 0.5
    assert set(first.bands) & set(near.bands)
