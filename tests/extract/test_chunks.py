import random
import re
from collections import Counter

import pytest
from markdown_it import MarkdownIt

from tasks.extract.chunks import split


def texts(markdown, size):
    return [chunk.text for chunk in split(markdown, size)]


def sentences(numbers):
    return " ".join(f"Sentence number {n} says {'something ' * (n % 5)}more." for n in numbers)


def test_each_heading_starts_a_chunk_with_its_path_and_the_nearest_anchor():
    markdown = (
        "Intro\n\n# Guide\n\n## [`Set_up`](/x) \\*it\\*\n\nOne\n\n### Notes\n\nTwo\n\n## Use\n\n### Notes\n\nThree"
    )
    anchors = [("Set_up *it*", "set-up"), ("Use", "use"), ("Notes", "notes-2")]
    assert [chunk[1:] for chunk in split(markdown, 100, [*anchors[:1], ("Notes", "notes"), *anchors[1:]])] == [
        ((), None),
        (("Guide", "Set_up *it*"), "set-up"),
        (("Guide", "Set_up *it*", "Notes"), "notes"),
        (("Guide", "Use", "Notes"), "notes-2"),
    ]
    assert [chunk.anchor for chunk in split(markdown, 100, anchors)] == [None, "set-up", "set-up", "notes-2"]
    assert "\n\n".join(texts(markdown, 100)) == markdown


@pytest.mark.parametrize(
    "code",
    [
        "```sh\n# comment\n\n# another\n```",
        "````\n```\n# comment\n```\n````",
        "~~~\n# comment\n~~~",
        "- Item\n\n  ```\n  # comment\n  ```",
        "1. ```\n   # comment\n   ```",
        "> ```\n> # comment\n> ```",
        "    # comment\n\n    # another",
        "```\n    ```\n# comment",
    ],
)
def test_a_hash_in_code_is_no_heading(code):
    assert split(f"# Top\n\n{code}", 100) == [(f"# Top\n\n{code}", ("Top",), None)]


def test_a_heading_never_stands_alone():
    code = f"```\n{'x' * 88}\n```"
    assert split(f"# Title\n\n{code}", 100) == [(code, ("Title",), None)]
    found = texts(f"# Title\n\n{sentences(range(3))}\n\n## Empty\n\n## Last", 110)
    assert found[0].startswith("# Title\n\nSentence") and found[-1].endswith("more.\n\n## Empty\n\n## Last")
    assert (texts("", 100), texts("# All there is", 100)) == ([], ["# All there is"])


def test_a_long_table_repeats_its_header_and_keeps_its_rows_whole():
    header, rows = "| Name | Use |\n| --- | --- |", [f"| n{n} | {'word ' * (n % 9)}|" for n in range(60)]
    found = texts("\n".join([header, *rows]), 150)
    assert all(text.startswith(header + "\n") for text in found)
    assert [row for text in found for row in text.split("\n")[2:]] == rows
    wide = f"| n | {'x' * 140} |"
    assert texts("\n".join([header, wide, rows[0]]), 150) == [wide, f"{header}\n{rows[0]}"]


@pytest.mark.parametrize(("start", "margin"), [("", ""), ("1. Step\n\n   - Part\n\n", "     "), ("", "> ")])
def test_long_code_is_split_at_lines_and_fenced_again(start, margin):
    lines = [f"{'  ' * (n % 4)}call({n})" for n in range(80)]
    found = texts(start + "\n".join(margin + line for line in ["```py", *lines, "```"]), 120)
    blocks = [token for text in found for token in MarkdownIt().parse(text) if token.tag == "code"]
    assert len(blocks) > 5 and {block.info for block in blocks} == {"py"}
    assert "".join(block.content for block in blocks).splitlines() == lines


@pytest.mark.parametrize(
    ("text", "piece"),
    [
        (sentences(range(40)), r"Sentence.*more\."),
        (" ".join(f"[a link {n}](/to/{n})" for n in range(50)), r"\[a link.*\)"),
        ("".join(f"这是第{n}个句子，它没有空格。" for n in range(50)), "这是.*。"),  # noqa: RUF001
        ("- Top 1\n  - Part\n" + "\n".join(f"    - Item {n}" for n in range(50)), r"- .*\d"),
        ("xe\u0301" * 200, "[xe].*[x\u0301]"),
        ("\n".join(f"- Item {n}. It has\n  two lines." for n in range(30)), r"- Item.*lines\."),
    ],
)
def test_prose_is_split_at_the_best_place_that_it_has(text, piece):
    found = texts(text, 101)
    assert len(found) > 3 and all(re.fullmatch(piece, one, re.DOTALL) for one in found)
    assert "".join("".join(found).split()) == "".join(text.split())


@pytest.mark.parametrize("between", ["\n\n", " "])
def test_an_edit_moves_only_the_boundaries_near_it(between):
    parts = [sentences([n]) for n in range(300)]
    before = set(texts(between.join(parts), 300))
    assert sum(map(len, before)) > 0.6 * 300 * len(before)
    edited = [[*parts[:at], sentences([998, 999]), *parts[at:]] for at in range(0, 300, 15)]
    new = [len(set(texts(between.join(own), 300)) - before) for own in edited]
    assert max(new) <= 5 and sum(new) <= 2.5 * len(new)


@pytest.mark.parametrize("seed", range(40))
def test_any_markdown_keeps_to_the_size_and_loses_nothing(seed):
    dice, letters = random.Random(seed), iter(map(chr, range(0x4E00, 0x9FFF)))
    marks = [
        "\n",
        "\n\n",
        "\n# ",
        "\n### ",
        "\n```\n",
        "\n- ",
        "\n    ",
        "\n| a |\n|---|\n| ",
        " | ",
        ". ",
        " ",
        "\n> ",
    ]
    words = ("".join(next(letters) for _ in range(dice.choice([0, 1, 3, 9, 9, 40, 150]))) for _ in range(100))
    markdown, size = "".join(dice.choice(marks) + word for word in words), dice.choice([100, 130, 400])
    chunks = split(markdown, size)
    assert all(0 < len(chunk.text.strip()) <= len(chunk.text) <= size for chunk in chunks)
    kept = Counter("".join(chunk.text + "".join(chunk.headings) for chunk in chunks))
    assert [letter for letter in markdown if letter > "~" and letter not in kept] == []
