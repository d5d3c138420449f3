"""What a reader sees of a page is what its Markdown and its text say."""

# ruff: noqa: E501 (each page stays on one line)

import html
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from tasks.extract.anchors import anchors
from tasks.extract.cleanup import tidy
from tasks.extract.content import Choice
from tasks.extract.markdown import to_markdown, to_text
from tasks.extract.markup import parse_shallow
from tasks.extract.reading import Source, Wanted, read

URL = "http://a.test/"
OPENING = "The ferry leaves the north quay every hour, and takes forty minutes."
READER = MarkdownIt().enable(["table", "strikethrough"])


def body_of(page):
    tree = parse_shallow(f"<!doctype html><body>{page}")
    tidy(tree)
    return tree.body


def written(page):
    """After a paragraph, so that the part under test is not all of the page."""
    return to_markdown(body_of(f"<p>{OPENING}</p>{page}"), URL).removeprefix(OPENING).strip()


def cases(table):
    return pytest.mark.parametrize(("page", "expected"), [pytest.param(*pair, id=name) for name, pair in table.items()])


TABS = "**Mon**\n\nten\n\n**Sun**\n\nfive"


@cases({
    "ARIA tabs": ("<div role=tablist><button role=tab aria-controls=a>Mon</button><button role=tab id=t>Sun</button></div><div role=tabpanel id=a>ten</div><div role=tabpanel aria-labelledby=t hidden>five</div>", TABS),
    "Docusaurus": ("<ul role=tablist><li role=tab>Mon<li role=tab>Sun</ul><div><div role=tabpanel>ten</div><div role=tabpanel hidden>five</div></div>", TABS),
    "Bootstrap": ("<ul class='nav nav-tabs'><li><a href=#menu1>Mon</a><li><a href=#menu2>Sun</a></ul><div id=menu1 class=tab-pane>ten</div><div id=menu2 class=tab-pane style='display: none'>five</div>", TABS),
    "MkDocs": ("<div class=tabbed-set><input type=radio><div class=tabbed-labels><label>Mon</label><label>Sun</label></div><div class=tabbed-content><div class=tabbed-block>ten</div><div class=tabbed-block>five</div></div></div>", TABS),
    "opened by a script": ("<a onclick=\"go('b')\">Sun</a><p>ten<div id=b style='display:none'>five</div>", "Sun\n\nten\n\nfive"),
    "one of a row": ("<div class=day>ten</div><div class=day hidden>five</div><div class=day hidden>two</div>", "ten\n\nfive\n\ntwo"),
    "accordion": ("<button aria-expanded=false>Dogs</button><div hidden>On a lead.</div>", "Dogs\n\nOn a lead."),
    "a plain button": ("<button>Pets</button><div hidden>On a lead.</div>", "Pets\n\nOn a lead."),
    "a card in a button": ("<button><b>Isle</b> daily</button>", "**Isle** daily"),
    "details": ("<details><summary>Dogs</summary>On a lead.</details>", "**Dogs**\n\nOn a lead."),
    "really hidden": ("<p>a<span style='DISPLAY:none'>x</span> b<p hidden>x<p style='visibility: hidden'>x<p class=d-none>x", "a b"),
    "a form's messages": ("<button>Send</button><div class=note hidden>Thanks</div><div class=note hidden>Sorry</div>", ""),
    "wide and narrow": ("<p class='hidden md:block'>wide<p class=md:hidden>narrow", "wide"),
    "for screen readers": ("<a href=/a>Fares<span class=sr-only> (new tab)</span></a> <span class=sr-only>$4.50</span><span aria-hidden=true>$4<b>50</b></span>", "[Fares](http://a.test/a) $4.50"),
    "icon fonts": ("<i class=material-icons>check_circle</i>Open <span class=icon aria-hidden=true>east</span>", "Open"),
    "commands": ("<div><button aria-expanded=false>Menu</button><span role=button>Copy code</span></div><pre><button>Copy</button>a</pre>", "```\na\n```"),
    "a button in a sentence": ("Press <button>Copy</button> twice.", "Press Copy twice."),
    "noscript": ("<noscript><p>Sailings</p></noscript><noscript>Please enable JavaScript.</noscript><noscript><img src='/tr?id=1'></noscript>", "Sailings"),
    "noscript once rendered": (f"<noscript>{OPENING}</noscript>", ""),
})  # fmt: skip
def test_what_a_reader_can_unfold_stays_and_what_is_hidden_goes(page, expected):
    assert written(page) == expected


def test_a_page_that_hides_itself_until_a_script_has_run_is_read():
    assert to_text(body_of(f"<a href=/>Home</a><div style='display:none'><h1>Ferry</h1>{OPENING}</div>")).endswith(
        OPENING
    )


@cases({
    "React": ("<!--$?--><template id=B:0></template><!--$-->Wait<!--/$-->Loading<!--/$--><p>end</p><div hidden id=S:1>a <template id=P:2></template></div><div hidden id=S:2>b</div><script>$RS('S:2','P:2');$RC('B:0','S:1')</script>", "a b\n\nend"),
    "React's rows": ("<table><tr><th>k<th>v</tr><template id=P:1></template></table><table hidden><tbody id=S:1><tr><td>a<td>b</table>", "| k | v |\n| --- | --- |\n| a | b |"),
    "Solid": ("<template id=pl-0></template>Loading<!--pl-0--><p>end</p><template id=0><p>a</p></template>", "a\n\nend"),
    "moved by a script": ("<div id=slot></div><div hidden id=late>a</div><script>slot.replaceWith(late)</script>", "a"),
    "slots": ("<x-a><template shadowrootmode=open><h2><slot name=t>none</slot></h2><slot></slot> <slot name=u>fallback</slot></template>b<span slot=t>a</span><i slot=z>unused</i></x-a>", "## a\n\nb fallback"),
    "nested roots": ("<x-a><template shadowrootmode=open><x-b><template shadowrootmode=closed>(<slot></slot>)</template><slot></slot></x-b></template>a</x-a>", "(a)"),
    "a template in SVG": ("<svg><template shadowrootmode=open></template></svg>", ""),
    "an inert template": ("<template><p>{{ name }}</p></template>", ""),
})  # fmt: skip
def test_parts_are_put_where_a_browser_shows_them(page, expected):
    assert written(page) == expected


@pytest.mark.parametrize("page", [
    "<img alt=B src=/blank.gif data-src=/b.jpg>",
    "<img alt=B src=/small.jpg data-original=/b.jpg data-fallback-src=/none.png>",
    "<img alt=B src='data:image/gif;base64,R0' data-srcset='/a,1.jpg 400w, /b.jpg 800w'>",
    "<img alt=B src=/px.gif data-hi-res=/b.jpg>",
    "<amp-img alt=B src=/b.jpg></amp-img>",
    "<img alt=B srcset='/a.jpg, /b.jpg 2x'>",
    "<picture><source data-srcset=/b.jpg> <img alt=B src=/img/placeholder.png></picture>",
    "<img alt=B data-lazy-src=/b.jpg><noscript><img alt=B src=/b.jpg></noscript>",
    "<img alt=B src=/spacer.gif><noscript><img src=/b.jpg></noscript>",
    "<img alt=B src=/b.jpg title=Boat srcset='/c.jpg 2x'><img src=/count width=1 height=1>",
])  # fmt: skip
def test_an_image_is_the_file_that_it_loads(page):
    assert written(page) == "![B](http://a.test/b.jpg)"


FRACTION = "<mfrac><mn>1</mn><mn>2</mn></mfrac>"
SOURCE = rf"<math><semantics>{FRACTION}<annotation encoding=application/x-tex>\frac{{1}}{{2}}</annotation></semantics></math>"


@pytest.mark.parametrize("page", [
    f"<span class=katex><span class=katex-mathml>{SOURCE}</span><span class=katex-html>21</span></span>",
    r"<span class=MathJax_Preview>1/2</span><span class=MathJax>21</span><script type=math/tex>\frac{1}{2}</script>",
    f"<mjx-container><mjx-math>21</mjx-math><mjx-assistive-mml><math>{FRACTION}</math></mjx-assistive-mml></mjx-container>",
    "<mjx-container><mjx-mfrac><mjx-frac><mjx-num><mjx-c class=mjx-c31></mjx-c></mjx-num><mjx-dbox><mjx-c class=mjx-c32></mjx-c></mjx-dbox></mjx-frac></mjx-mfrac></mjx-container>",
    rf"<span class=mwe-math-element><span style='display:none'><math alttext='{{\displaystyle \frac{{1}}{{2}}}}'>{FRACTION}</math></span><img src=/f.svg alt=f></span>",
    r"<span class='math notranslate'>\(\frac{1}{2}\)</span>",
    r"\(\frac{1}{2}\)<script src=/mathjax/tex-chtml.js></script>",
    r"<img class=latex src=/f.png alt='\frac{1}{2}'>",
])  # fmt: skip
def test_a_formula_is_written_once_as_tex(page):
    body = body_of(f"So {page} is.")
    assert to_markdown(body, URL) == to_text(body) == r"So $\frac{1}{2}$ is."


@pytest.mark.parametrize(("page", "markdown", "text"), [
    ("10<sup>6</sup>, 2<sup>n+1</sup>, x<sup>2</sup>y, s<sup>-1</sup>", "10^6, 2^(n+1), x^(2)y, s^-1", None),
    ("10<span style='vertical-align:super'>6</span>", "10^6", None),
    ("1<sup>st</sup> Acme<sup>®</sup> $4<sup>50</sup>", "1st Acme® $4.50", None),
    ("1<sup>1</sup>/<sub>2</sub> m<sup>2</sup>/s", "1 1/2 m^2/s", None),
    ("<pre>2<sup>31</sup></pre>", "```\n2^31\n```", "2^31"),
    ("<pre><span class=mi>1</span> a\n<span class=mi>2</span> b</pre>", "```\n1 a\n2 b\n```", "1 a 2 b"),
    ("$<b>4</b><sup>.50</sup>", "$**4**.50", "$4.50"),
    ("CO<sub>2</sub> 101<sub>2</sub> x<sub>i</sub>", "CO₂ 101₂ x_i", "CO2 101₂ x_i"),
    ("in 1990<sup><a href=#n>3</a></sup>", "in 1990[[3](http://a.test/#n)]", "in 1990[3]"),
    ("in 1990<a class=footnote-reference href=#n>3</a>", "in 1990[[3](http://a.test/#n)]", "in 1990[3]"),
    ("<ruby>漢<rp>(</rp><rt>かん</rt><rp>)</rp>字<rt>じ</rt></ruby>", "漢字(かんじ)", None),
    ("<del>10</del><ins>8</ins>", "~~10~~ 8", "10 8"),
    ("<math><msup><mi>x</mi><mn>10</mn></msup><mo>+</mo><msqrt><mi>y</mi></msqrt></math>", r"$x^{10}+\sqrt{y}$", None),
    ("<span>Fare</span><span>4</span> <span class=k>size</span><span class=v>big</span>", "Fare 4 size big", None),
    ("<p class='flex gap-2'><span>red</span><span>blue</span> <span>1990</span><span>1991</span>", "red blue 1990 1991", None),
    ("<h2>A<a class=anchor href=#a>Link to this heading</a><a href=#a>\uf0c1</a></h2>", "## A", "A"),
    ("<span class=block>Isle</span>pier<label>on</label><label>off</label>", "Isle pier on off", None),
    ("<span class=cap>F</span><span class=rest>erry</span> <span>time</span><span>ta</span><wbr>b&shy;<!-- -->le", "Ferry timetable", None),
    ("<b>Note: </b>a <b>Note:</b>b <i>c</i><i>d</i> e<b>(f)</b>", "**Note:** a **Note**:b *cd* e(f)", "Note: a Note:b cd e(f)"),
    ("snake_case, 2 * 3, a < b, R&amp;D [1] C:\\dir #1 5. ~6!", "snake_case, 2 * 3, a < b, R&D [1] C:\\dir #1 5. ~6!", None),
    ("List&lt;T&gt; __init__ &amp;lt;", r"List\<T> \_\_init\_\_ \&lt;", "List<T> __init__ &lt;"),
    ("<h2><a href=#t>C #</a><a href=#t>¶</a></h2>", r"## C \#", "C #"),
    ("<a href='/a b(' title=T>[x]</a> <a href='javascript:go()'>y</a>", r"[\[x\]](http://a.test/a%20b\() y", "[x] y"),
])  # fmt: skip
def test_words_and_numbers_keep_their_meaning(page, markdown, text):
    body = body_of(page)
    assert (to_markdown(body, URL), to_text(body)) == (markdown, text or markdown)


PIECES = [
    *"ab1 *_`[]()<>!#-+=|~\\:.&;", "1. ", "&amp;", "<b>", "http://a", "---", "```", "é", "\xa0"
]  # fmt: skip
TAGS = ["b", "i", "s", "code", "a href=/x", "p", "h2", "ul><li", "ol><li", "blockquote", "dl><dt", "dd", "span", "table><tr><th>k<th>v<tr><td>x<td"]  # fmt: skip
TOKENS = st.sampled_from(
    [
        *map(html.escape, PIECES),
        "<br>",
        *(f"<{tag}>" for tag in TAGS),
        *(f"</{re.split('[ >]', tag)[0]}>" for tag in TAGS),
    ]
)


def shown(markdown):
    tags = r"</?(?:a|em|strong|s|code|p|h2|ul|ol|li|blockquote|table|thead|tbody|tr|th|td|pre|br)\b[^>]*>"
    return html.unescape(re.sub(tags, "", READER.render(markdown)).replace("<", "<!"))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(TOKENS, min_size=5, max_size=30).map("".join))
def test_a_commonmark_reader_shows_the_text_of_the_page(page):
    body = body_of(page)
    assert "".join(shown(to_markdown(body, URL)).split()) == "".join(to_text(body).split())


def lines(template, between=""):
    return between.join(template.format(number=number, code=code) for number, code in ((9, "if a:"), (10, "  b")))


@pytest.mark.parametrize("page", [
    "<pre>" + lines("<span class=linenos>{number}</span>{code}\n") + "</pre>",
    "<table class=highlighttable><tr><td class=linenos><pre>9\n10</pre><td><pre>if a:\n  b</pre></table>",
    "<pre><code>" + lines("<span class=line><span class=ln>{number}</span><span class=cl>{code}\n</span></span>") + "</code></pre>",
    "<pre>" + lines("<span style='display:flex'><span style='user-select:none'>{number}</span>{code}\n</span>") + "</pre>",
    "<pre>" + lines("<span style='color: #aaa; padding: 5px'>{number} </span>{code}\n") + "</pre>",
    "<pre class=line-numbers><code>if a:\n  b<span class=line-numbers-rows><span>9</span></span></code></pre>",
    "<pre><code>" + lines("<span class=token-line>{code}<br></span>") + "</code></pre>",
    "<pre><code>" + lines("<span class=line>{code}</span>", "\n") + "</code></pre>",
    "<pre><code>" + lines("<span data-line>{code}</span>") + "</code></pre>",
    "<pre><code><table>" + lines("<tr><td class=hljs-ln-numbers>{number}<td>{code}") + "</table></code></pre>",
    "<pre><code><table><tr><td class='gutter gl'><pre class=lineno>9\n10\n</pre><td><pre>if a:\n  b\n</pre></table></code></pre>",
    "<table>" + lines("<tr>\n <td class=blob-num>{number}</td>\n <td class=blob-code>{code}</td>\n</tr>\n") + "</table>",
    "<div class=CodeMirror-code>" + lines("<div><div class=CodeMirror-linenumber>{number}</div><pre>{code}</pre></div>") + "</div>",
    "<div class=cm-gutters>9 10</div><div class=cm-content>" + lines("<div class=cm-line>{code}</div>") + "</div>",
    "<div class=fragment>" + lines("<div class=line><span class=lineno> {number}</span>{code}</div>\n") + "</div>",
    "<p><code>if a:<br>\n&nbsp; b</code></p>",
    "<blockquote><pre>\nif <a href=/a>a</a>:<br>  <b>b</b></pre></blockquote>",
])  # fmt: skip
def test_a_code_block_has_its_lines_and_no_numbers(page):
    assert written(page) == "```\nif a:\n  b\n```"


@pytest.mark.parametrize(("page", "language"), [
    ("<div class='highlight-python notranslate'><div class=highlight><pre>a</pre></div></div>", "python"),
    ("<div class='highlight-none notranslate'><div class=highlight><pre>a</pre></div></div>", ""),
    ("<div class='language-ruby highlighter-rouge'><div class=highlight><pre class=highlight>a</pre></div></div>", "ruby"),
    ("<div class='highlight highlight-source-go'><pre>a</pre></div>", "go"),
    ("<pre class='prettyprint lang-c++'>a</pre>", "c++"),
    ("<pre class='brush: js; gutter: false'>a</pre>", "js"),
    ("<pre class='sourceCode r'>a</pre>", "r"),
    ("<pre><code data-lang=toml>a</code></pre>", "toml"),
    ("<div class=highlight-box><pre data-lang='`x'>a</pre></div>", ""),
])  # fmt: skip
def test_a_code_block_keeps_its_language(page, language):
    assert written(page) == f"```{language}\na\n```"


@cases({
    "a list in a list": ("<ul><li>a</li><ul><li>b</ul><li>c</ul>", "- a\n  - b\n- c"),
    "numbers": ("<ol start=9><li>a<li>b<ol><li>c</ol><li value=20>d</ol>", "9. a\n10. b\n    1. c\n20. d"),
    "wrapped items": ("<ol reversed><div><li>a</li></div><div><li>b<pre>c</pre></li></div></ol>", "2. a\n\n1. b\n\n   ```\n   c\n   ```"),
    "tasks": ("<ul><li><input type=checkbox disabled checked> a</ul>", "- [x] a"),
    "definitions": ("<dl><dt>a<dt>b<dd>c<dl><dt class=sig>f(<em>*x</em>)<dd>d</dl></dd><div><dt>e<dd>f</div></dl>", "- **a**  \n  **b**\n\n  c\n\n  - `f(*x)`\n\n    d\n\n- **e**\n\n  f"),
    "a card": ("<a href=/a><h3>a</h3><p>b</p></a>", "### [a](http://a.test/a)\n\n[b](http://a.test/a)"),
    "spans": ("<table><tr><th rowspan=2>To<th colspan=2>Fare<tr><th>in<th>out<tr><td rowspan=2>a<td>1<td>2<tr><td colspan=2>3</table>", "| To | Fare in | Fare out |\n| --- | --- | --- |\n| a | 1 | 2 |\n| a | 3 |  |"),
    "no header": ("<table><caption>T</caption><tr><th>a<td>1<tr><th>b<td>2<br>3</table>", "T\n\n|  |  |\n| --- | --- |\n| a | 1 |\n| b | 2 <br> 3 |"),
    "controls and icons": ("<table><tr><th><button>Open</button><th>b<th>c<tr><td><svg aria-label=Yes></svg><td><i class='fa fa-check'></i><td><span class=sr-only>No</span></table>", "| Open | b | c |\n| --- | --- | --- |\n| Yes | ✓ | No |"),
    "a table in a cell": ("<table><tr><th>a<th>b<tr><td>c<td><table><tr><td>1<td>2<tr><td>3<td>4</table></table>", "| a | b |\n| --- | --- |\n| c | 1 2 <br> 3 4 |"),
    "layout": ("<table><tr><td><h2>a</h2><td><table><tr><th>b<th>c<tr><td>1<td>2</table></table>", "## a\n\n| b | c |\n| --- | --- |\n| 1 | 2 |"),
    "ARIA": ("<div role=table><div role=row><span role=columnheader>a</span><span role=columnheader>b</span></div><div role=rowgroup><div role=row><span role=cell>1</span><span role=cell>2</span></div></div></div>", "| a | b |\n| --- | --- |\n| 1 | 2 |"),
})  # fmt: skip
def test_lists_and_tables_keep_their_structure(page, expected):
    assert written(page) == expected


@pytest.mark.parametrize("popup", [
    "<div id=CybotCookiebotDialog>Choose what we may store.</div>",
    "<dialog open>Join our list</dialog>",
    "<div class='modal fade'><h1>Join our list</h1></div>",
    "<div class=newsletterPopup>Join our list <a href=#>No thanks</a></div>",
    "<div class=site-cookie-notice>We use cookies.</div>",
    "<div class=cookie-consent><h2>Hello</h2>We use cookies. <a href=/p>Settings</a></div>",
    "<aside aria-label='Cookie consent'>Cookies? <a href=/yes>Accept</a></aside>",
    "<div class=x1><p>Wir verwenden Cookies auf dieser Seite.</p><div><button>Alle akzeptieren</button></div></div>",
    "<div style='position: fixed'>We and our partners store data.</div>",
])  # fmt: skip
def test_popups_are_left_out(popup):
    assert written(popup) == ""


@pytest.mark.parametrize("page", [
    "<section id=cookie-banner><h2>Cookie banner</h2>It stays.</section>",
    "<div id=cookies><h2>Cookies</h2>We use cookies. It stays. <a href=/p>More</a></div>",
    "<div class=cookie-recipe>Bake the cookies. It stays. <button>Print</button></div>",
    "<div class='page modal-open'>It stays. <button class=close>x</button></div>",
    "<p>Click <a href=#ok>OK</a> to clear the cookies. It stays.",
])  # fmt: skip
def test_text_about_cookies_is_no_popup(page):
    assert "It stays." in written(page)


def test_whole_pages_and_selections_are_as_faithful():
    page = f"""<p>{OPENING}<button>Buy</button><p hidden>no<p id=a hidden>10<sup>6</sup> <img data-src=/b.jpg></p>
        <table><tr id=b><td>1<td>2</table><x-a><template shadowrootmode=open><p id=c>c</p></template></x-a>"""

    def markdown(choice):
        return read(Source(URL, page.encode(), "text/html"), Wanted(markdown=True, choice=choice)).markdown

    assert markdown(Choice(select=("#a, #b, #c",))) == "10^6 ![](http://a.test/b.jpg)\n\n1\n\n2\n\nc"
    assert markdown(Choice(main_only=False, remove=("table", "#c"))) == f"{OPENING} Buy"


def test_headings_give_the_fragments_that_lead_to_them():
    page = """<h2 id=a>A<a class=headerlink href=#a>¶</a></h2><h2><a name=b></a>B</h2><a name=c></a> <h2>C</h2>
        <section id=d><span id=old></span><h2>D</h2><p>text</p><h3>None</h3></section>
        <div id=e><div><h2>E</h2></div></div><p>text <a name=f></a></p><h2>F</h2>
        <div><h2>G</h2><a id=g class=anchor href=#g></a></div>"""
    assert anchors(body_of(page)) == tuple((name.upper(), name) for name in "abcdefg")


def test_text_keeps_the_words_of_blocks_apart():
    body = body_of("<h1>a</h1>b<br>c<pre>d\n  e</pre><table><tr><td>1<td>2</table>")
    assert to_text(body) == "a b c d e 1 2"


@pytest.mark.parametrize("page", [
    *(opening * 300 + "deep<br>" * 50 for opening in ("<ul><li>", "<blockquote>", "<sup>", "<q>", "<dl><dt>", "<table><tr><td>")),
    "<x-a><template shadowrootmode=open>" + "<div>" * 2000 + "deep",
    "<table>" + "<tr><td rowspan=0 colspan=999>deep<td>b" * 300,
    f"<a href=/{'x' * 2000}>" + "<p>deep" * 300,
], ids=lambda page: page[:16])  # fmt: skip
def test_markdown_stays_in_proportion_to_the_page(page):
    markdown = written(page)
    assert markdown.count("deep") >= page.count("deep")
    assert len(markdown) < 3 * len(page)
