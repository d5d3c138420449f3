"""Recognises what covers a page: banners that ask for consent to cookies, and other popups."""

import re
from collections.abc import Iterable, Iterator

from selectolax.lexbor import LexborNode

from tasks.extract.nodes import HEADINGS, ancestors, attribute, children, classes_of, set_of, words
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
_NAME = re.compile("ookie|onsent|gdpr")
_NOTICE = re.compile(r"(?:we|site|partners) (?:use|store)s? cookies|we (?:value|respect) your privacy", re.IGNORECASE)
_POPUP = re.compile(r"(?<!has-)(?<!with-)(?:modal|popup)(?![a-z]|[-_]+(?:open|trigger|link|button|btn|gallery))")
_CLOSE = re.compile(r"[x\xd7\u2715\u2716]|close|dismiss|no,? thanks?(?: you)?|not now|maybe later", re.IGNORECASE)
_CONTROLS = "button, a, input, [role=button], [onclick]"
_LONGEST_BANNER, _LONGEST_ANSWER = 1500, 40


def is_hinted(name: str) -> bool:
    """A cheap test, for every id and class."""
    return "ookie" in name or "onsent" in name or "odal" in name or "opup" in name or "gdpr" in name


def _is_answer(control: LexborNode) -> bool:
    if (after := control.next) is not None and any(map(str.isalpha, (after.text_content or "")[:80])):
        return False  # it is a word in a sentence
    label = attribute(control, "value") if control.tag == "input" else control.text().strip()
    return len(label) < _LONGEST_ANSWER and _CONSENT.match(label) is not None


def is_named_banner(node: LexborNode) -> bool:
    """A name is not enough: a manual's section on cookies has one like it, and so has a recipe."""
    if node.tag in HEADINGS or not _NAME.search(f"{node.id} {classes_of(node)} {attribute(node, 'aria-label')}"):
        return False
    if not _TOPIC.search(text := words(node)):
        return False
    opens_with_heading = any(child.tag in HEADINGS for child in children(node)[:2])
    if _BANNER.search(names(node)) and node.tag not in ("a", "span", "dt", "code") and not opens_with_heading:
        return not node.css_first("pre, table") or bool(node.css_first("button"))
    if len(text) > _LONGEST_BANNER or not (controls := node.css(_CONTROLS)):
        return False
    may_be_policy = node.tag not in ("div", "aside") or (opens_with_heading and not _BANNER.search(classes_of(node)))
    return any(map(_is_answer, controls)) or (not may_be_policy and _NOTICE.search(text) is not None)


def is_named_popup(node: LexborNode) -> bool:
    """The name may also be on what opens it, or on the page behind it. A popup is short, and can be closed."""
    if node.tag not in ("div", "section", "aside", "form") or not _POPUP.search(names(node)):
        return False
    return len(node.text(strip=True)) < _LONGEST_BANNER and _can_be_closed(node)


def is_floating_notice(node: LexborNode) -> bool:
    """For an element whose position is fixed."""
    text = node.text(strip=True)
    return len(text) < _LONGEST_BANNER and (_TOPIC.search(text) is not None or _can_be_closed(node))


def _can_be_closed(node: LexborNode) -> bool:
    if node.css_first("h1, main, article, pre"):
        return False
    marked = node.css_first("[class*=close i], [aria-label*=close i], [class*=dismiss i], input[type=email]")
    return marked is not None or any(_CLOSE.fullmatch(words(control)) for control in node.css(_CONTROLS))


def banners_around(controls: Iterable[LexborNode]) -> Iterator[LexborNode]:
    """Short texts on cookies, each with a button to accept them."""
    seen = set()
    for control in filter(_is_answer, controls):
        for node in ancestors(control, 4):
            if node.mem_id in seen or node.tag in ("body", "main", "article"):
                break
            seen.add(node.mem_id)
            if len(text := words(node)) > _LONGEST_BANNER or node.css_first("h1, main, article, pre"):
                break
            labels = sum(len(words(one)) + 1 for one in node.css(_CONTROLS))
            if "cookie" in text.lower() and len(text) > labels + _LONGEST_ANSWER / 4:
                yield node
                break
