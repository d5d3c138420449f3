"""Recognises what a site shows to a visitor who is not logged in."""

import re
from urllib.parse import parse_qsl, unquote

from tasks.policy.urls import Url
from tasks.policy.wording import LOGIN, word_set, words_of

_LONGEST_NOTICE, _LONGEST_BARE_NOTICE, _NO_TEXT = 1500, 200, 20
_AROUND_LOGIN = word_set("php asp aspx jsp jspa html htm action do cgi wp user users account special form page admin")
_LOGIN_PATH = re.compile(r"/(?:sso|saml2?|authorize|authenticate|sessions?/new|auth/?$)(?:/|$)", re.I)
_LOGIN_HOSTS = ("login", "signin", "sso", "auth", "idp", "accounts")
_ACTION_PARAMETERS = ("do", "action", "mode", "title", "page", "route", "view", "controller")
_DENIAL = re.compile(
    r"""(?:error )?(?:40[13] )?(?:(?:permission|access) (?:denied|error)|forbidden|unauthori[sz]ed|not authori[sz]ed
    |(?:you are )?not logged in|(?:your )?session (?:has )?(?:expired|ended|timed out)
    |(?:login|authentication|authori[sz]ation) required|please login|you (?:must|need to) (?:login|be logged in)
    |zugriff verweigert|zugang verweigert|keine berechtigung|sitzung abgelaufen|acces (?:refuse|interdit)
    |autorisation refusee|session expiree|(?:acceso|permiso) denegado|(?:accesso|permesso) negato|acesso negado
    |permissao negada|toegang geweigerd|brak dostepu|доступ запрещен)
    (?: (?:again|error|40[13]|first|to (?:continue|view|see|access)\b.*|please login.*))?""".replace("\n    ", "")
)
_SENTENCE_END = re.compile(r"[.!:] ?")
_TITLE_PARTS = re.compile(r"\s[-–—|·:‹»]+\s|[\[\]|:]")  # noqa: RUF001


def _names_login(text: str) -> bool:
    words = words_of(text[:100])
    return [word for word in words if word not in _AROUND_LOGIN] in ([LOGIN], ["userlogin"])


def is_login_url(url: Url) -> bool:
    path, _, query = (url.target + url.route.lstrip("#!")).partition("?")
    names = [unquote(segment).partition(";")[0] for segment in path.split("/")[-4:]]
    names += [value for name, value in parse_qsl(query) if name in _ACTION_PARAMETERS]
    return any(map(_names_login, names)) or bool(_LOGIN_PATH.search(path))


def is_login_site(url: Url) -> bool:
    return url.domain.partition(".")[0] in _LOGIN_HOSTS


def says_login(label: str) -> bool:
    return words_of(label)[:1] == [LOGIN]


def notice(url: Url, title: str, headings: list[str], text: str, *, has_login_form: bool, has_form: bool) -> str | None:
    """What the page has in place of content. A login box beside content is none, and nor is an article on errors."""
    if len(text) > _LONGEST_NOTICE:
        return None
    names = [*headings, *_TITLE_PARTS.split(title), *_SENTENCE_END.split(text) * (len(text) <= _LONGEST_BARE_NOTICE)]
    subject = " ".join(words_of(unquote(url.target)))
    for words in (" ".join(words_of(name)) for name in names):
        denial = _DENIAL.fullmatch(words)
        if denial and denial[0] not in subject and (has_login_form or len(text) <= 2 * _LONGEST_BARE_NOTICE):
            return repr(denial[0])
    # A box in the template may have a heading of its own, beside that of the content.
    is_titled = any(map(says_login, _TITLE_PARTS.split(title))) or (headings and all(map(says_login, headings)))
    if not has_login_form:  # the first step of a login may ask only for a name
        return "a login form" if is_titled and has_form and len(text) <= _LONGEST_BARE_NOTICE else None
    is_bare = len(text) < _NO_TEXT and not (title or headings)
    return "a login form" if is_titled or is_bare or is_login_url(url) else None
