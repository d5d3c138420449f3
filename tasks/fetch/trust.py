"""The authorities that are trusted: Mozilla's, the system's, those that the environment names, and a private one."""

import contextlib
import os
import re
import ssl
from pathlib import Path

from requests.utils import DEFAULT_CA_BUNDLE_PATH

# Debian's and Red Hat's. A Python that brings its own OpenSSL does not look there.
_SYSTEM_FILES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt")
_PEM = re.compile(rb"-----BEGIN CERTIFICATE-----([^-]*)-----END CERTIFICATE-----")


def load_authorities(context: ssl.SSLContext, private_ca: str | None) -> None:
    loaded: set[bytes] = set()
    for bundle in filter(None, (os.environ.get("REQUESTS_CA_BUNDLE") or DEFAULT_CA_BUNDLE_PATH, private_ca)):
        context.load_verify_locations(*((None, bundle) if Path(bundle).is_dir() else (bundle, None)))
        loaded.update(_certificates_in(bundle))
    defaults = ssl.get_default_verify_paths()
    for folders in filter(None, (os.environ.get("SSL_CERT_DIR"), defaults.openssl_capath)):
        context.load_verify_locations(capath=folders)  # read only when an issuer is missing
    # These mostly repeat the first bundle, and OpenSSL is slow to read a certificate.
    for file in filter(None, (os.environ.get("SSL_CERT_FILE"), defaults.openssl_cafile, *_SYSTEM_FILES)):
        for body, pem in _certificates_in(file).items():
            if body not in loaded:
                loaded.add(body)
                with contextlib.suppress(ssl.SSLError):
                    context.load_verify_locations(cadata=pem)


def _certificates_in(file: str) -> dict[bytes, str]:
    """Each in PEM form, by its text without line breaks."""
    try:
        content = Path(file).read_bytes()
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError):
        return {}
    return {b"".join(pem[1].split()): pem[0].decode("ascii", "ignore") for pem in _PEM.finditer(content)}
