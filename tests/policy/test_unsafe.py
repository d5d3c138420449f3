import pytest

from tasks.extract.document import read_document
from tasks.policy import login_pages, unsafe
from tasks.policy.urls import normalise

ACTIONS = """
    /doku.php?id=start&do=logout&sectok=1f /doku.php?id=start&do=edit&rev=0 /start?do=subscribe /start?do=draftdel
    /doku.php?id=start&do[save]=1 /w/index.php?title=Tea&action=edit&section=2 /w/index.php?title=Tea&action=unwatch
    /w/index.php?title=Special:UserLogout&returnto=Tea /wiki/Special:UserLogout /wiki/Spezial:Abmelden
    /wiki/Special:MovePage/Tea /wiki/Tea?veaction=edit /w/index.php?title=Tea&action=rollback&from=Bo&token=a%2B
    /wp-login.php?action=logout&_wpnonce=ab /wp-admin/post.php?post=1&action=trash /wp-admin/x.php?_wpnonce=ab
    /ucp.php?mode=logout&sid=1 /posting.php?mode=delete&p=4 /index.php?hash=a&mark=forums /viewtopic.php?t=1&watch=topic
    /admin/logout/ /admin/shop/order/5/delete/ /admin/shop/order/5/change/ /admin/shop/order/add/ /users/sign_out
    /posts/5/edit /group/app/-/edit/main/a.md /group/app/-/jobs/17/retry /group/app/-/wikis/home/edit
    /secure/DeleteIssue!default.jspa?id=1 /secure/VoteOrWatchIssue.jspa?atl_token=x /logout?atl_token=x
    /login/logout.php?sesskey=ab /course/view.php?id=2&edit=on /user/editadvanced.php?id=2&course=1
    /shop/?add-to-cart=12 /cart/?remove_item=ab /cart/add/12 /cart/clear /checkout/cart/add/uenc/x/product/5/
    /index.php?route=account/logout /index.php?route=checkout/cart/remove&key=1 /?q=user/logout /index.php?page=logout
    /unsubscribe/ab12 /newsletter/unsubscribe?u=1 /email/opt-out /Account/LogOff /signout.aspx /logout.html /?logout
    /api/auth/signout /delete_user.php?id=3 /deletepost.php?id=3 /delete-account /files/delete/report.pdf
    /abmelden /beitrag/5/l%C3%B6schen /compte/deconnexion /cerrar-sesion /uitloggen /x?csrfmiddlewaretoken=a
    /wiki/logout /blog/5/delete /blog/my-post/edit /blog/delete/5 /docs/12/delete /docs/intro/edit /wiki/edit/Tea
    /vote?id=1&how=up&action=upvote /item?op=del&id=4 /#/items/4/delete /logout;jsessionid=1
    /delete_recipe/5 /deleteStudent/5 /student/5/delete_grade /remove_player?id=5 /cancel_booking/5 /bookings/cancel/5
    /orders/2019/cancel /tasks/5/complete /like/5 /job/x/doWipeOutWorkspace /j_spring_security_logout /?mylogout=
    /index.php?action=markpatrolled&rcid=5 /files/report.txt?rm=1 /rm.php?id=abc /mail?action=archive&id=5
"""
PAGES = """
    / /blog/how-to-delete-a-file /wiki/Logout_procedure /docs/15/sql-delete.html /sql-delete.html /sql-update.html
    /wiki/Logout /wiki/Delete /wiki/Delete_key /wiki/Edit_distance /wiki/Special:RecentChanges /wiki/Help:Editing
    /docs/sql/delete /docs/cli/logout /docs/git/revert /en-US/docs/Web/HTTP/Methods/DELETE /docs/delete/examples
    /manual/en/function.delete.php /help/delete-account /blog/2024/05/delete-files /questions/123/remove-duplicates
    /t/remove-duplicates/123 /tag/delete /search?q=delete /search?q=log+out /doku.php?id=logout /doku.php?id=howto:edit
    /doku.php?id=start&do=revisions /doku.php?id=start&do=index /doku.php?id=start&do=login&sectok=
    /w/index.php?title=Delete&action=history /w/index.php?title=Tea&oldid=5 /index.php?action=view_post&id=2
    /editor /editorial/5 /editions/2020 /credit /deleted-scenes /catalogue/logos /watch?v=abc /products/new
    /blog/2020/archive /archive /list?page=2&page_token=ab /list?edit=0 /reports/delete.pdf /a.pdf?token=ab
    /viewtopic.php?t=5 /admin/shop/order/ /admin/shop/order/5/history/ /cart /news/add-ons /address/5 /?mode=editor
    /voir.php?id_annonce=12 /cars?mark=audi /users?transaction=new /?a=Mark+Twain /?do=start /?mode=archive /post/5
    /?action=post&id=5 /t/delete-my-account/123 /docs/api/users/delete /en/latest/api/delete/ /runbooks/restart
    /display/OPS/Restore /collections/the-edit /archive/2020
"""


def at(target):
    return normalise("https://site.test" + target).with_route_of(target)


def test_a_url_that_acts_is_told_from_a_page_about_it():
    assert [target for target in ACTIONS.split() if not unsafe.by_url(at(target))] == []
    assert [target for target in PAGES.split() if unsafe.by_url(at(target))] == []


def test_a_verdict_names_no_tokens_value():
    assert "secret" not in unsafe.by_url(at("/x?sesskey=secret"))


def test_a_token_that_the_page_has_too_or_that_lets_an_asset_in_is_no_action():
    assert unsafe.by_url(at("/b?token=77ab"), "https://site.test/a")
    assert not unsafe.by_url(at("/b?token=77ab"), "https://site.test/a?token=77ab")
    embedded = ("/feed?_wpnonce=1", "/icons/edit/pen.png", "/js/logout.js", "/logout", "/a.png?action=delete")
    assert [one for one in embedded if unsafe.by_url(at(one), is_embedded=True)] == list(embedded[3:])


def told(target, inside, attributes=""):
    [link] = read_document(f'<a href="{target}" {attributes}>{inside}</a>'.encode(), None, with_labels=True).labelled
    return any(unsafe.by_label(at(target), label, is_button=link.is_button) for label in link.labels)


def test_a_label_gives_an_opaque_url_away():
    labels = """Log out|Log Out (ada)|Sign out ada|Logout »|DELETE|Delete this page|Delete invoice 12|Delete invoice
        |Delete "A plan for the year"|Edit section: How to begin|Mark all as read|Add to cart|Add Blue Mug to basket
        |Sign out of Acme Portal|Log out ada@example.com|Not Ada? Sign out|Click here to log out
        |Cancel order|Remove from cart|Unsubscribe|Abmelden|Diese Seite bearbeiten|Löschen|Se déconnecter|Supprimer
        |Cerrar sesión|Eliminar|Sair|Esci|Verwijderen|Wyloguj się|Usuń|Выйти|Удалить
        |Oturumu kapat|ログアウト|このページを編集
        |退出登录|删除|로그아웃|🗑️
        |<img src=x alt=Delete>|<i class="fa fa-trash"></i>|<svg><title>Log out</title></svg>"""
    for target in ("/x?k=8f3", "/r/8f3a"):
        assert [label for label in labels.split("|") if not told(target, label.strip())] == []
    assert told("/x/1", "<i></i>", 'title="Delete Blue Coffee Mug"') and told("/x/1", "x", "aria-label=Remove")
    assert told("/bye.html", "Log out") and told("/docs/intro/delete", "Delete")
    assert all(told(target, "Delete") for target in ("/kill.php?name=bob", "/x/a.pdf", "/blog/delete-post/my-post"))
    assert told("/follow/bob", "Follow") and told("/settings/reset", "Reset to defaults") and told("/exit.php", "Exit")


@pytest.mark.parametrize(
    ("target", "label"),
    [
        *(("/p?id=7", label) for label in ("How to delete a file", "Delete a file", "Logout procedure", "Cancel")),
        *(("/p?id=7", label) for label in ("Delete your account", "DELETE statement", "<code>delete</code>", "New")),
        *(
            ("/p?id=7", label)
            for label in ("Edit history", "Editor", "Archive", "削除する方法", "Log in", "Source code")
        ),
        ("/viewtopic.php?t=5", "Remove duplicates"),
        ("/sql-delete.html", "DELETE"),
        ("/ch05.html", "Delete"),
        ("/wiki/Logout", "Logout"),
        ("/wiki/File_removal", "delete"),
        ("/doku.php?id=howto:logout", "Log out"),
        ("/docs/git/revert", "revert"),
        ("/sql/statements/delete-rows", "Delete rows"),
        ("/blog/delete-files", "Delete files"),
        ("/", "Log out"),
        ("/doku.php?id=k8s:restart", "restart"),
        ("/issues/42", "Remove Python 2"),
        ("/org/repo/commit/ab12cd34", "Add files"),
        ("/viewtopic.php?t=5", "Delete my account"),
        ("/?p=123", "Remove background"),
        ("/p?id=7", "How to log out"),
        ("/docs/install", "Install"),
    ],
)
def test_a_title_is_no_command(target, label):
    assert not told(target, label)


FORM = "<form><input name=u><input type=password name=p></form>"


@pytest.mark.parametrize(
    ("target", "html", "is_notice"),
    [
        ("/a", f"<title>Log in | Site</title>{FORM}", True),
        ("/a", f"<title>a [Wiki]</title><h1>Permission Denied</h1><h1>Login</h1>{FORM}", True),
        ("/a", f"<title>Site</title><h1>Anmelden</h1>{FORM}", True),
        ("/a", FORM, True),
        ("/a", "<h1>Zugriff verweigert</h1>", True),
        ("/a", "Your session has expired.", True),
        ("/a", "<h1>Acme</h1><p>Your session has expired. Please log in again.", True),
        ("/a", "<title>Sign in - Acme</title><h1>Sign in</h1><form><input type=email></form>", True),
        ("/kb/1", "<h1>Permission denied (publickey)</h1><p>Add your key to the agent.", False),
        ("/kb/2", "<title>Forbidden Planet</title><h1>Forbidden Planet</h1><p>A film of 1956.", False),
        ("/a", f"<title>Tea</title><h1>Tea</h1><div><h1>Log in</h1>{FORM}</div>", False),
        ("/a", f"<title>Tea</title><p>Short.<aside><h2>Log in</h2>{FORM}</aside>", False),
        ("/a", "<title>Log in</title><h1>Log in</h1><p>Click the button at the top.", False),
        ("/a", "<h1>Permission denied</h1>" + "<p>Check the file's mode." * 40, False),
        ("/errors/permission-denied", "<h1>Permission denied</h1><p>Check the file's mode.", False),
    ],
)
def test_a_notice_in_place_of_content_is_told_from_a_login_box_and_from_an_article(target, html, is_notice):
    page = read_document(html.encode(), None, with_labels=True)
    own, forms = page.outline, {"has_login_form": page.outline.has_login_form, "has_form": page.outline.has_form}
    assert bool(login_pages.notice(at(target), page.title or "", own.headings, own.text, **forms)) == is_notice


def test_a_login_url_is_told_from_an_article():
    logins = "/login /accounts/login/?next=/a /users/sign_in /wp-login.php /x?do=login /oauth/authorize /session/new"
    logins += " /index.php?title=Special:UserLogin /Account/LogOn /anmelden"
    assert [one for one in logins.split() if not login_pages.is_login_url(at(one))] == []
    assert not any(login_pages.is_login_url(at(one)) for one in ("/blog/login-problems", "/a?next=/login", "/authors"))
