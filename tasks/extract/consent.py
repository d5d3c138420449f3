"""Recognises the banners that ask for consent to cookies."""

import re

from selectolax.lexbor import LexborNode

from tasks.extract.nodes import HEADINGS, ancestors, attribute, children, set_of, words
from tasks.extract.panels import names

# The ids and classes of the outermost elements of consent tools.
VENDORS = set_of(
    "onetrust-consent-sdk onetrust-banner-sdk onetrust-pc-sdk optanon CybotCookiebotDialog didomi-host didomi-popup "
    "usercentrics-root usercentrics-cmp-ui qc-cmp2-container truste-consent-track consent_blackbar osano-cm-window "
    "cc-window cc--main cmplz-cookiebanner iubenda-cs-banner cky-consent-container cky-modal klaro "
    "cookie-law-info-bar cookie-law-info-again cli-modal moove_gdpr_cookie_info_bar moove_gdpr_cookie_modal cmpbox "
    "BorlabsCookieBox tarteaucitronRoot axeptio_overlay fc-consent-root termly-code-snippet-support "
    "hs-eu-cookie-confirmation shopify-pc__banner cookiescript_injected coiOverlay"
)
_BANNER = re.compile(
    r"(?:cookies?|consent|gdpr)[-_]*(?:banner|bar|notice|notif|pop|modal|dialog|overlay|wall|alert|warning|prompt|"
    r"message|msg|consent|disclaimer)"
)
_TOPIC = re.compile(
    r"cookie|consent|gdpr|privacy|datenschutz|personal (?:data|inf)|(?:our|\d+) partners|"
    r"\bkakor|eväste|ciasteczk|çerez|куки",
    re.IGNORECASE,
)
_CONSENT = re.compile(
    r"\W*(?:(?:yes,? )?(?:i )?(?:accept|agree|allow|reject|decline|understand|consent)|got it|ok(?:ay)?\b|alle\b"
    r"|akzept|zustimm|einverstanden|verstanden|tout (?:acc|ref)|j.accepte|acept|accett|aceit|akkoord|принять|同意)",
    re.IGNORECASE,
)
_CONTROLS = "button, a, input, [role=button], [onclick]"
_LONGEST_BANNER, _LONGEST_ANSWER = 1500, 40


def is_hinted(name: str) -> bool:
    """A cheap test, for every id and class."""
    return "ookie" in name or "onsent" in name or "gdpr" in name


def _is_answer(control: LexborNode) -> bool:
    label = attribute(control, "value") if control.tag == "input" else control.text().strip()
    return len(label) < _LONGEST_ANSWER and _CONSENT.match(label) is not None


def is_named_banner(node: LexborNode) -> bool:
    """A name is not enough: a manual's section on cookies has one like it, and so has a recipe."""
    if node.tag in HEADINGS or not _TOPIC.search(node.text()):
        return False
    opens_with_heading = any(child.tag in HEADINGS for child in children(node)[:2])
    if _BANNER.search(names(node)) and node.tag not in ("a", "span", "dt", "code") and not opens_with_heading:
        return not node.css_first("pre, table") or bool(node.css_first("button"))
    is_short = len(words(node)) < _LONGEST_BANNER
    return is_short and any(map(_is_answer, node.css(_CONTROLS)))


def banner_around(control: LexborNode) -> LexborNode | None:
    """A short text on cookies, with a button to accept them."""
    if not _is_answer(control):
        return None
    label = len(words(control))
    for node in ancestors(control, 4):
        if node.tag in ("body", "main", "article") or len(text := words(node)) > _LONGEST_BANNER:
            return None
        if "cookie" in text.lower() and len(text) > label + sum(len(words(one)) for one in node.css("button")):
            return None if node.css_first("h1, main, article, pre") else node
    return None
