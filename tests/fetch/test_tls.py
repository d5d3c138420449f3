import contextlib
import functools
import itertools
import ssl
import subprocess

import pytest
import requests
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, pkcs7

from tasks.fetch import trust
from tasks.fetch.adapter import CrawlAdapter
from tasks.fetch.guard import Guard
from tasks.fetch.tls import client_context
from tests.support import fetching
from tests.support.pki import Certificate
from tests.support.sites import redirect, site
from tests.support.web import Reply

pytestmark = pytest.mark.slow

ROOT = Certificate("root")
MIDDLE = Certificate("middle", ROOT)
STRANGER = Certificate("stranger")


@pytest.fixture(scope="module")
def root_file(tmp_path_factory):
    (file := tmp_path_factory.mktemp("tls") / "root.pem").write_bytes(ROOT.pem)
    return str(file)


@pytest.fixture(autouse=True)
def few_authorities(monkeypatch, root_file):
    """The public ones take longer to load than a test takes to run."""
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", root_file)
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.setattr(trust, "_SYSTEM_FILES", ())
    defaults = ssl.get_default_verify_paths()._replace(openssl_cafile="", openssl_capath="")
    monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: defaults)


@pytest.fixture
def get(adapter, root_file):
    return functools.partial(fetching.get, adapter, verify=root_file, fresh=True)


@pytest.fixture
def failure(adapter, root_file):
    return functools.partial(fetching.failure, adapter, verify=root_file)


@pytest.fixture
def server(serve, tmp_path):
    """It sends its own certificate, and of the others only those in `sent`."""

    def start(issuer, *urls, sent=(), ciphers=None, key=None):
        web = serve(lambda _: Reply("hello"), tls=(context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)))
        Certificate(web.hosts[0], issuer, *urls, key=key).configure(context, tmp_path / "server.pem", *sent)
        if ciphers:
            context.maximum_version = ssl.TLSVersion.TLSv1_2
            context.set_ciphers(ciphers)
        return web

    return start


@pytest.fixture
def published(serve):
    files = {}
    web = serve(site(files))

    def publish(content):
        files[path := f"/{len(files)}.crt"] = content if isinstance(content, Reply) else Reply(content)
        return web.url(path)

    web.at = publish
    return web


@functools.cache
def rsa_key():
    return rsa.generate_private_key(65537, 2048)


@pytest.mark.parametrize(
    "ciphers", ["AES256-GCM-SHA384", "AES128-SHA", "ECDHE-RSA-AES256-SHA", "ECDHE-RSA-AES128-SHA256"]
)
def test_the_older_suites_of_browsers_are_offered(server, get, ciphers):
    assert get(server(ROOT, ciphers=ciphers, key=rsa_key()).url()).text == "hello"


def test_no_broken_suite_or_version_is_offered(root_file):
    context = client_context(root_file, http2=True)
    assert context.minimum_version == ssl.TLSVersion.TLSv1_2
    assert {suite["symmetric"].split("-")[0] for suite in context.get_ciphers()} == {"aes", "chacha20"}
    assert {suite["auth"] for suite in context.get_ciphers()} == {"auth-any", "auth-rsa", "auth-ecdsa"}


def test_a_server_without_secure_renegotiation_is_not_refused(root_file):
    """OpenSSL cannot play such a server, so this is only its first message: TLS 1.2, and no extension."""
    incoming = ssl.MemoryBIO()
    client = client_context(root_file, http2=True).wrap_bio(incoming, ssl.MemoryBIO(), server_hostname="a.test")
    with pytest.raises(ssl.SSLWantReadError):
        client.do_handshake()
    incoming.write(b"\x16\3\3\0\x2a" + b"\2\0\0\x26" + b"\3\3" + bytes(32) + b"\0" + b"\xc0\x2f" + b"\0")
    with pytest.raises(ssl.SSLWantReadError):
        client.do_handshake()


@pytest.mark.parametrize("source", ["SSL_CERT_FILE", "SSL_CERT_DIR", "system"])
def test_the_systems_authorities_are_trusted_beside_the_others(server, adapter, monkeypatch, tmp_path, source):
    (folder := tmp_path / "certs").mkdir()
    (file := folder / "own.pem").write_bytes(STRANGER.pem)
    if source == "SSL_CERT_DIR":
        subprocess.run(["openssl", "rehash", folder], check=True)
        monkeypatch.setenv(source, f"{tmp_path}/missing:{folder}")
    elif source == "SSL_CERT_FILE":
        file.write_bytes(b"-----BEGIN CERTIFICATE-----\nbroken\n-----END CERTIFICATE-----\n" + STRANGER.pem)
        monkeypatch.setenv(source, str(file))
    else:
        monkeypatch.setattr(trust, "_SYSTEM_FILES", (f"{tmp_path}/missing", str(file)))
    (private := tmp_path / "private.pem").write_bytes((own := Certificate("private", Certificate("unknown"))).pem)
    for issuer in (STRANGER, ROOT, own):
        assert fetching.get(adapter, server(issuer).url(), verify=str(private)).text == "hello"


FILES = {
    "DER": MIDDLE.der,
    "PEM": STRANGER.pem + MIDDLE.pem,
    "PKCS#7": pkcs7.serialize_certificates([ROOT.x509, Certificate("middle", ROOT).x509, MIDDLE.x509], Encoding.DER),
    "PKCS#7 in PEM": pkcs7.serialize_certificates([MIDDLE.x509], Encoding.PEM),
}


@pytest.mark.parametrize("form", FILES)
@pytest.mark.parametrize("ciphers", [None, "ECDHE"], ids=["TLS 1.3", "TLS 1.2"])
def test_a_missing_intermediate_is_fetched_once_for_all_sites(server, published, get, form, ciphers):
    url = published.at(FILES[form])
    for web in (server(MIDDLE, url, ciphers=ciphers), server(MIDDLE, url, ciphers=ciphers)):
        assert [get(web.url()).text for _ in range(2)] == ["hello"] * 2
    assert len(published.requests) == 1


@pytest.mark.parametrize("sent", ["nothing", "the lower", "the upper", "a dead end"])
def test_whichever_links_are_missing_are_fetched(server, published, get, sent):
    lower = Certificate("lower", MIDDLE, published.at(redirect(published.at(MIDDLE.der))))
    dead_end = Certificate("lower", STRANGER, key=lower.key)
    chain = {"nothing": [], "the lower": [lower], "the upper": [MIDDLE], "a dead end": [dead_end, STRANGER]}[sent]
    urls = "ldap://a.test/cn=lower", published.url("/gone"), published.at(lower.der)
    assert get(server(lower, *urls, sent=chain).url()).text == "hello"


@pytest.mark.parametrize("ciphers", [None, "ECDHE"], ids=["TLS 1.3", "TLS 1.2"])
@pytest.mark.parametrize("kind", ["self-signed", "disguised", "another root's", "forged", "no authority"])
def test_a_fetched_certificate_is_never_trusted_for_itself(server, published, failure, kind, ciphers):
    issuer = {
        "self-signed": STRANGER,
        "disguised": Certificate("stranger", issuer_name="STRANGER"),  # to OpenSSL, these names are the same
        "another root's": Certificate("middle", STRANGER, published.at(STRANGER.der)),
        "forged": Certificate("middle", STRANGER, issuer_name="root"),
        "no authority": Certificate("middle", ROOT, is_authority=False),
    }[kind]
    web = server(issuer, published.at(issuer.der), ciphers=ciphers)
    assert [failure(web.url()) for _ in range(2)] == ["tls_error"] * 2
    assert published.requests and not web.requests


def test_a_completed_chain_must_still_be_for_the_host(serve, published, failure, tmp_path):
    web = serve(lambda _: Reply(), tls=(context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)))
    Certificate("127.0.0.9", MIDDLE, published.at(MIDDLE.der)).configure(context, tmp_path / "server.pem")
    assert failure(web.url()) == "tls_error"


@pytest.mark.parametrize("fault", ["no certificate", "too large", "silent", "redirects for ever"])
def test_the_download_is_bounded(server, published, failure, fault):
    reply = {
        "no certificate": Reply(MIDDLE.der[:-1]),
        "too large": Reply(MIDDLE.pem + b"\n" * 70_000),
        "silent": Reply(wire=[600.0]),
        "redirects for ever": redirect("/0.crt"),
    }[fault]
    web = server(MIDDLE, published.at(reply))
    assert failure(web.url(), timeout=0.5 if fault == "silent" else 30) == "tls_error"
    assert len(published.requests) <= 4


def test_a_chain_is_followed_only_so_far(server, published, failure):
    def below(issuer, number):
        return Certificate(f"link {number}", issuer, published.at(issuer.der))

    *_, lowest = itertools.accumulate(range(8), below, initial=ROOT)
    assert failure(server(lowest, published.at(lowest.der)).url()) == "tls_error"
    assert len(published.requests) == 4


def test_the_download_passes_the_guard(server, published, root_file):
    web = server(MIDDLE, published.at(MIDDLE.der))
    guarded = contextlib.closing(CrawlAdapter(Guard(web.hosts), 1000))
    with guarded as adapter, pytest.raises(requests.exceptions.SSLError, match="is not a public address"):
        fetching.get(adapter, web.url(), verify=root_file)
    assert not published.requests


@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_the_download_goes_through_the_proxy(server, published, adapter, get, proxies, scheme):
    web, adapter.proxies = server(MIDDLE, published.at(MIDDLE.der)), (proxies[0].url(scheme),)
    for _ in range(2):
        assert get(web.url()).text == "hello"
    assert proxies[0].targets == [web.hosts[0], published.hosts[0], web.hosts[0], web.hosts[0]]
