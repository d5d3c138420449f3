import itertools
import math
import random

import pytest

from tasks.extract.content import Choice, outline
from tasks.extract.reading import Source, Wanted, read
from tasks.extract.template import Template, learn
from tasks.extract.trees import Ensemble, Tree
from training.labels import shares

WORDS = "the a of and to in is for boat quay tide crew rope harbour sails waits carries leaves north calm early".split()  # noqa: SIM905
ABOUT = "Our company has served the islands for forty years, and we are proud to bring you this site. " * 3


def sentences(seed, count=4):
    draw = random.Random(str(seed))
    return " ".join(" ".join(draw.choices(WORDS, k=14)).capitalize() + "." for _ in range(count))


def prose(seed, count=6):
    return "".join(f"<p>{sentences((seed, n))}</p>" for n in range(count))


def links(name, count=8):
    return "<ul>" + "".join(f"<li><a href=/{n}>{name} {n}</a>" for n in range(count)) + "</ul>"


def markdown(html, template=Template()):  # noqa: B008
    source = Source("http://a.test/", html.encode(), "text/html", "utf-8")
    return read(source, Wanted(markdown=True, template=template)).markdown


def site(pages):
    template = learn([outline(page) for page in pages])
    return [markdown(page, template) for page in pages]


def test_trees_give_each_block_the_sum_of_its_leaves():
    trees = [Tree(((0, 10), (1, 0)), bytes([0, 1, 2, 4]).ljust(256)), Tree(((1, 254),), bytes([8, 16]).ljust(256))]
    chances = Ensemble(trees, 0.5, -6).probabilities([bytes([10, 10, 11, 255]), bytes([0, 1, 0, 255])])
    assert [math.log(chance / (1 - chance)) for chance in chances] == pytest.approx([-2, -1.5, -1, 4])


def test_a_heading_in_the_labels_does_not_label_the_same_words_in_a_menu():
    blocks = ["Fares", "Routes", "The boat leaves at ten.", "Fares", "Adults pay four crowns", "Share this page"]
    assert shares(blocks, "The boat leaves at ten.\nFares\nAdults pay four crowns") == [0, 0, 1, 1, 1, 0]


def test_an_article_loses_what_surrounds_it_and_keeps_its_structure():
    text = markdown(f"""<title>Winter timetable | Ferries</title><div class=top>{links("Section", 30)}</div>
        <div class=hero><h1>Winter timetable</h1><p>Valid from November.</p></div>
        <div class=post>{prose(1)}<h2>Fares</h2><table><tr><th>Route<th>Fare<tr><td><a href=/i>Isle</a><td>4</table>
        <figure><img src=/boat.jpg alt=Boat></figure>{prose(2)}<pre>a = 7</pre>{prose(3)}</div>
        <div class=related-posts><h3>You may also like</h3>{links("Story")}</div>
        <div class=site-footer><img src=/logo.png><p>Copyright 2030 Ferries. All rights reserved.</p></div>""")
    assert text.startswith("# Winter timetable\n\nValid from November.\n\n" + sentences((1, 0)))
    assert text.endswith(sentences((3, 5)))
    for part in ("## Fares", "| [Isle](http://a.test/i) | 4 |", "![Boat](http://a.test/boat.jpg)", "```\na = 7\n```"):
        assert part in text


INSERTS = [
    "<div role=tabpanel>Kept one</div><div role=tabpanel hidden>Kept two</div>",
    "<nav class=tabs><a href=#a>A</a> <a href=#b>B</a></nav><p id=a>Kept one.<div id=b class=tab hidden>Kept two</div>",
    "<details><summary>Kept one</summary>Kept two</details>",
    "<div class=faq><button aria-controls=a>Kept one</button><div id=a hidden>Kept two</div></div>",
    "<table><tr><th><button>Kept one</button><th>Fare<tr><td>Kept two<td>4</table>",
    "<ul><li><a href=/1>Kept one</a></li><ul><li><a href=/2>Kept two</a></ul></ul>",
    "<blockquote><p>Kept one</p><footer>Kept two</footer></blockquote>",
    "<fare-card><template shadowrootmode=open><p>Kept one</p><slot></slot></template><p>Kept two</p></fare-card>",
    "<aside class=note><p>Kept one</p><p>Kept two</p></aside>",
]


@pytest.mark.parametrize("insert", INSERTS)
@pytest.mark.parametrize(
    "shape", ["{insert}", "{text}{insert}", "{insert}{text}", "<div>{text}</div>{insert}<div>{text}</div>"]
)
def test_short_parts_of_an_article_stay(insert, shape):
    body = shape.format(insert=insert, text=prose(1, 8))
    text = markdown(f"<div>{links('Section')}</div><div class=content><h1>Ferry</h1>{body}</div>")
    assert "Kept one" in text
    assert "Kept two" in text


def test_what_a_site_puts_between_paragraphs_goes_but_a_picture_stays():
    inserts = f"""<div class=ad-slot>Advertisement</div>{prose(2, 2)}<div class=related>{links("Story", 3)}</div>
        {prose(3, 2)}<div class=wp-caption><img src=/boat.jpg alt=Boat><p class=wp-caption-text>Photo: Ann Lee</div>"""
    text = markdown(f"<div class=content><h1>Ferry</h1>{prose(1)}{inserts}{prose(4)}</div>")
    assert "Advertisement" not in text
    assert "Story" not in text
    assert "![Boat]" in text


@pytest.mark.parametrize("length", [1, 12])
@pytest.mark.parametrize(
    "hero",
    [
        "<header><h1>Winter timetable</h1><div class=subtitle>Valid from November</div></header>",
        "<div><h1><a href=/winter>Winter timetable</a></h1><p>Valid from November.</p></div>",
        "<header><h1><a href=/>Isles</a></h1></header><div><h1>Winter timetable</h1><p>Valid from November.</p></div>",
        "<div><ul class=breadcrumb><li><a href=/>Home</a></ul><h1>Winter timetable</h1><p>Valid from November.</div>",
    ],
)
def test_a_headline_is_kept_with_its_subtitle(hero, length):
    text = markdown(f"<title>Winter timetable | Isles</title>{hero}<article>{prose(1, length)}</article>")
    assert "Winter timetable" in text
    assert "Valid from November" in text


def test_a_short_page_keeps_the_sections_after_its_article():
    assert "Fares" in markdown(f"<h1>Ferry</h1><article>{prose(1, 1)}</article><section>Fares are low.</section>")


def test_an_article_in_another_script_is_found():
    paragraphs = [f"渡轮每小时从北码头出发。天气好的时候全程大约需要{n}分钟。冬季的班次较少。" * 3 for n in range(12)]
    text = markdown(f"<div>{links('栏目', 30)}</div><div><p>{'<p>'.join(paragraphs)}</div><div>{links('关于')}</div>")
    assert text == "\n\n".join(paragraphs)


@pytest.mark.parametrize("main", ["main", "article"])
@pytest.mark.parametrize("length", [1, 12])
def test_a_headline_above_the_main_part_is_kept(main, length):
    hero = "<section><h1>Winter timetable</h1><p>Valid from November.</p></section>"
    text = markdown(f"<nav>{links('Section')}</nav>{hero}<{main}>{prose(1, length)}</{main}>")
    assert text.startswith("# Winter timetable\n\nValid from November.\n\n")


@pytest.mark.parametrize("length", [1, 8])
@pytest.mark.parametrize("wrapper", ["div", "span"])
def test_a_template_that_reads_like_content_is_left_out(length, wrapper):
    def page(n):
        own = f"<{wrapper}><h1>Trip {n}</h1>{prose(n, length)}</{wrapper}>"
        return f"<p>{ABOUT}</p><div>{links('Section')}</div>{own}<p>Thank you for reading. {ABOUT}</p>"

    pages = [page(n) for n in range(8)]
    assert length > 1 or "Our company" in markdown(pages[0])
    for n, text in enumerate(site(pages)):
        assert text == "\n\n".join([f"# Trip {n}", *(sentences((n, part)) for part in range(length))])


def test_a_menu_goes_with_the_titles_in_it_and_in_a_language_that_only_one_page_has():
    def page(n, words):
        menu = "".join(f"<td><a href=/{word}>{word}</a>" for word in words)
        return f"<div class=doc><h1>Trip {n}</h1>{prose(n)}</div><table class=t><tr>{menu}<td>Trip {n + 1}</table>"

    pages = [page(n, ("Prev", "Up", "Next") if n else ("Zurück", "Hoch", "Weiter")) for n in range(10)]
    assert all(text.endswith(sentences((n, 5))) for n, text in enumerate(site(pages)))


@pytest.mark.parametrize(
    ("repeated", "place", "every"),
    [
        ("<p>Never board a boat that is moving.</p>", 1, 1),
        ("<p>Never board a boat that is moving.</p>", 2, 2),
        ("<div class='admonition warning'><p>Never board a boat that is moving.</p></div>", 2, 1),
        ("<aside class=warning>Never board a boat that is moving.</aside>", 1, 1),
        ("<table><tr><th>Boat<td>Gull {n}<tr><th>Never board<td>while it moves</table>", 2, 1),
        ("<h2>Never board</h2>", 1, 1),
        ("<div class=callout><p>Never board a boat that is moving.</p></div>", 2, 1),
        ("<pre>echo 'Never board'</pre>", 2, 1),
    ],
)
def test_text_that_rightly_repeats_stays(repeated, place, every):
    def page(n):
        parts = [prose((n, "first")), prose((n, "second"))]
        parts.insert(place, "" if n % every else repeated.format(n=n))
        return f"<div>{links('Section')}</div><div class=text><h1>Trip {n}</h1>{''.join(parts)}</div>"

    texts = site([page(n) for n in range(12)])
    assert ["Never board" in text for text in texts] == [n % every == 0 for n in range(12)]
    assert not any("Section" in text for text in texts)


def article(n):
    return f"<h1>Trip {n}</h1>{prose(n)}"


def test_a_sidebar_goes_although_a_line_in_it_is_each_page_s_own():
    sidebar = "<div><h3>About us</h3><p>" + ABOUT + "</p><p>{}</p></div>"
    texts = site([f"<div>{article(n)}</div>{sidebar.format(sentences((n, 'tip'), 2))}" for n in range(8)])
    assert not any("Our company" in text or "About us" in text for text in texts)


def test_a_footer_goes_although_it_says_when_the_page_was_made():
    texts = site([f"<div>{article(n)}</div><p>{ABOUT} Generated in 0.{n} s.</p>" for n in range(8)])
    assert not any("Our company" in text for text in texts)


def test_the_rarer_of_two_layouts_loses_its_template_too():
    pages = [f"<div>{links('Section')}</div><div>{article(n)}</div>" for n in range(20)]
    pages += [f"<div class=about><p>{ABOUT}</div><div class=doc>{article(n)}</div>" for n in range(20, 26)]
    assert not any("Our company" in text or "Section" in text for text in site(pages))


def test_a_repeated_list_takes_its_heading_along_and_leaves_a_list_like_it():
    def page(n):
        lists = f"<h3>Bugs</h3>{links('Tracker', 3)}" if n else f"<h3>See also</h3>{links('Guide', 3)}"
        return f"<div id=text>{article(n)}{lists}<h2>Fares</h2>{prose((n, 'fares'))}</div>"

    texts = site([page(n) for n in range(10)])
    assert not any("Bugs" in text or "Tracker" in text for text in texts)
    assert "### See also\n\n- [Guide 0]" in texts[0]


def test_a_page_s_last_heading_does_not_go_with_the_footer():
    texts = site([f"<div>{article(n)}<h3>Pier {n}</h3></div><div><p>{ABOUT}</div>" for n in range(8)])
    assert all(text.endswith(f"### Pier {n}") for n, text in enumerate(texts))


def test_a_label_stays_with_a_page_s_own_value():
    pages = [f"<div><h1>Oar {n}</h1>{prose(n, 1)}<div><div>Weight</div><div>{n} kg</div></div></div>" for n in range(6)]
    assert all("Weight" in text for text in site([f"<div>{links('Section')}</div>{page}" for page in pages]))


def test_an_arrow_to_the_top_is_left_out():
    assert markdown("<p>One</p><a href=#head><img alt=top src=/up.gif></a><p>Two</p>") == "One\n\nTwo"


def test_an_article_under_many_urls_is_no_template():
    pages = [f"<div><h1>Trip</h1><p>You are visitor {n}.</p>{prose('same')}</div>" for n in range(20)]
    pages += [f"<div><h1>Other {n}</h1>{prose(n)}</div>" for n in range(5)]
    assert all(sentences(("same", 5)) in text for text in site(pages)[:20])


def test_a_site_keeps_the_lists_of_links_that_are_its_content():
    def page(n, more=""):
        return f"<div id=menu>{links('Section')}</div><div id=text><h1>Trip {n}</h1>{prose(n)}{more}</div>"

    pages = [page(0, f"<div class=related>{links('Timetable')}</div>"), *map(page, range(1, 9))]
    assert "Timetable" not in markdown(pages[0])
    assert "Timetable 7" in site(pages)[0]


@pytest.mark.parametrize("others", ["", f"<p>{ABOUT}</p>"])
def test_a_site_whose_menus_are_declared_keeps_its_lists_of_links_too(others):
    def page(n, more="", after=""):
        return f"<nav>{links('Section')}</nav><main>{article(n)}{more}</main>{after}"

    pages = [page(0, f"<div class=related>{links('Timetable')}</div>"), *(page(n, "", others) for n in range(1, 9))]
    assert "Timetable" not in markdown(pages[0])
    assert "Timetable 7" in site(pages)[0]


def test_a_repeated_heading_stays_above_a_page_s_own_text():
    pages = [f"<div id=top><h2>Name</h2><div>trip-{n}</div></div><div id=text>{prose(n)}</div>" for n in range(8)]
    assert not learn([outline(page) for page in pages]).repeated


def test_docbook_s_menus_go_although_no_text_in_them_repeats():
    menu = "<div class=navheader><table><tr><th>Chapter {}<td><a href=/n><img src=/n.png alt=Next></a></table></div>"
    texts = site([f"{menu.format(n)}<div class=chapter>{article(n)}</div><p>{ABOUT}</p>" for n in range(8)])
    assert all(text.startswith("# Trip") for text in texts)


def test_doxygen_s_tooltips_are_no_part_of_its_code():
    page = "<div class=fragment><div class=line>int a;</div><div class=ttc id=a><div class=ttname>Tip</div></div></div>"
    assert markdown(page) == "```\nint a;\n```"


def test_a_page_of_countless_wrappers_stays_out_of_the_sample():
    assert not outline(f"{'<div>' * 100}Text{'</div>' * 100}" * 90).boxes


def test_unrelated_pages_on_one_host_have_no_template():
    assert learn([outline(f"<div>{links(f'Site {n}')}</div>{prose(n)}") for n in range(10)]) == Template()


def test_the_postgres_manual_loses_its_menus_and_nothing_else(manual):
    pages = [file.read_text() for file in itertools.islice(sorted(manual.glob("sql-drop*.html")), 20)]
    template = learn([outline(page) for page in pages])
    for page in pages:
        before, _, rest = page.partition('<div class="navheader">')
        body = before + rest[rest.index('<div class="refentry"') : rest.index('<div class="navfooter">')]
        whole = Wanted(markdown=True, choice=Choice(main_only=False))
        assert markdown(page, template) == read(Source("http://a.test/", body.encode(), "text/html"), whole).markdown


def test_a_table_keeps_the_labels_that_link_to_their_meaning_on_every_page():
    def page(n):
        facts = f"<tr><th><a href=/terms#boat>Boat</a><td>Gull {n}<tr><th><a href=/terms#state>State</a><td>Afloat"
        languages = "<p>Languages: <a href=/fr rel=alternate hreflang=fr>fr</a></p>"
        own = f"<h1>Trip {n}</h1>{languages}<table>{facts}</table>{prose(n)}"
        return f"<div>{links('Section')}</div><div id=text>{own}</div>"

    text = site([page(n) for n in range(8)])[0]
    assert "| [Boat](http://a.test/terms#boat) | Gull 0 |\n| [State](http://a.test/terms#state) | Afloat |" in text
    assert "Languages" not in text
