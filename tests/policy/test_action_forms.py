import json
from types import SimpleNamespace

import pytest

from models.errors import UsageError
from models.options import CrawlOptions
from pgcrawl.cli import flags
from pgcrawl.option_checks import given_options
from pgcrawl.server.firecrawl import ScrapeOptions
from tasks.policy.actions import checked_actions, repeat_for, without_texts
from tasks.policy.rendering import render_options
from tasks.spider.scrapy.page_methods import as_actions


@pytest.mark.parametrize(
    ("line", "action"),
    [
        ("click ul > li a", {"type": "click", "selector": "ul > li a"}),
        ("click ?5x text=More", {"type": "click", "selector": "text=More", "times": 5, "optional": True}),
        ("click 5x ?.more", {"type": "click", "selector": ".more", "times": 5, "optional": True}),
        ("click:a:has-text('Next')", {"type": "click", "selector": "a:has-text('Next')", "all": False}),
        ("write  3x ?", {"type": "write", "text": " 3x ?"}),
        ("press 2x ctrl++", {"type": "press", "key": "Control++", "times": 2}),
        ("press ENTER", {"type": "press", "key": "return", "selector": None}),
        ("wait 1.5s", {"type": "wait", "milliseconds": 1500.0}),
        ("wait #price", {"type": "wait", "selector": "#price"}),
        ("scroll", {"type": "scroll", "direction": "down"}),
        ("scroll up 2x .chat", {"type": "scroll", "direction": "up", "times": 2, "selector": ".chat"}),
        ("screenshot full", {"type": "screenshot", "full_page": True}),
        ("script document.title", {"type": "executeJavascript", "script": "document.title"}),
    ],
)
def test_a_line_and_an_object_are_one_action_with_one_identity(line, action):
    stored = checked_actions([line])
    assert repeat_for(stored) == repeat_for(checked_actions([action])) != repeat_for(checked_actions([line, "scrape"]))
    assert checked_actions(json.loads(json.dumps(stored, sort_keys=True))) == stored


@pytest.mark.parametrize(
    ("actions", "said"),
    [
        (["scrape", "click a["], "action 2 (click): selector must be a CSS selector"),
        (["hunter2"], "action 1: it has no known type"),
        (["press hunter2"], "key must be a key like Enter"),
        (["write hunter2\0"], "text must be text"),
        ([{"type": "write", "value": "hunter2"}], "value is not supported"),
        ([{"type": "pdf"}], "'pdf' is not supported"),
        ([{"type": "wait", "milliseconds": True}], "milliseconds must be a whole number"),
        ([["write", "hunter2"]], "action 1 must be like"),
        (["scrape"] * 51, "at most 50 actions"),
        (["click 100x a"] * 3, "at most 200 actions"),
        (["screenshot"] * 11, "at most 10 screenshot"),
        (["wait 200s"] * 2, "at most 300 s"),
    ],
)
def test_a_wrong_action_is_named_without_its_text(actions, said):
    with pytest.raises(UsageError) as refusal:
        given_options({"actions": actions})
    assert said in str(refusal.value)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("content", ["write é\r\n\r\nscrape\r\n", '[{"type": "write", "text": "é"}, "scrape"]'])
def test_the_flag_takes_files_and_json(tmp_path, content, encoding):
    (file := tmp_path / "steps").write_bytes(content.encode(encoding))
    actions = checked_actions(flags.read_actions([f"@{file}", '{"type": "scroll"}']))
    assert actions == [{"type": "write", "text": "é"}, {"type": "scrape"}, {"type": "scroll"}]


def test_a_job_keeps_the_numbers_that_its_client_gave():
    asked = ScrapeOptions.model_validate({"waitFor": 50, "actions": [{"type": "write", "text": "hunter2"}]})
    options = render_options(CrawlOptions(**asked.crawl_options()))
    assert [(step.type, step.number) for step in options.steps] == [("wait", 0), ("write", 1)]
    assert (options.mode, "hunter2" in repr(options)) == ("always", False)


def test_page_methods_become_actions_or_are_refused():
    def method(name, *args, **kwargs):
        return SimpleNamespace(method=name, args=args, kwargs=kwargs)

    methods = [method("fill", "#q", value="a"), method("wait_for_load_state"), method("click", "b", timeout=5)]
    actions = as_actions([*methods, method("wait_for_timeout", timeout=20.0)])
    assert actions == checked_actions([{"type": "write", "selector": "#q", "text": "a"}, "click b", "wait 20"])
    for wrong in (
        method("hover", "a"),
        method("click", "a", button="right"),
        method("wait_for_selector", "a", "hidden"),
    ):
        with pytest.raises(ValueError, match=f"{wrong.method}'? is not supported"):
            as_actions([wrong])


def test_a_short_text_is_hidden_only_as_a_whole_word():
    steps = [SimpleNamespace(text=text) for text in ("e", "hunter2")]
    assert without_texts(steps, "the end: e, xhunter2x") == "the end: ***, x***x"
