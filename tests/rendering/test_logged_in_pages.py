import json

import pytest

from tests.support.sites import page, site
from tests.support.web import Reply

SCRIPTED = "<p id=text>Text</p><button>Go</button><script>fetch('/data'); fetch('/account/logout')</script>"


@pytest.mark.parametrize(
    ("options", "is_requested"),
    [
        ({"render": "always"}, False),
        ({"render": "always", "scroll": 1, "wait_for": "#text"}, False),
        ({"render": "always", "actions": json.dumps([{"type": "click", "selector": "button"}])}, True),
    ],
    ids=["rendered", "scrolled", "clicked"],
)
def test_a_pages_script_may_log_out_only_under_the_users_own_actions(fleet, serve, options, is_requested):
    web = serve(site({"/": Reply(SCRIPTED), "/data": page(), "/account/logout": page()}))
    fleet.crawl(web.url(), headers=["Authorization: Bearer key"], **options).finish()
    assert ("/data" in web.paths, "/account/logout" in web.paths) == (True, is_requested)
