"""Reads X.509 certificates. They pass in and out as DER, and one that is malformed counts as absent."""

import contextlib
from collections.abc import Iterable

from cryptography import exceptions, x509
from cryptography.hazmat.primitives.serialization import Encoding, pkcs7
from cryptography.x509.oid import AuthorityInformationAccessOID

_MALFORMED = (
    ValueError,
    TypeError,
    exceptions.UnsupportedAlgorithm,
    x509.InvalidVersion,
    x509.DuplicateExtension,
    x509.UnsupportedGeneralNameType,
)


def read_certificates(file: bytes) -> tuple[bytes, ...]:
    """By content, since servers label these files at random."""
    for read in (
        lambda data: [x509.load_der_x509_certificate(data)],
        x509.load_pem_x509_certificates,
        pkcs7.load_der_pkcs7_certificates,
        pkcs7.load_pem_pkcs7_certificates,
    ):
        with contextlib.suppress(*_MALFORMED):
            return tuple(certificate.public_bytes(Encoding.DER) for certificate in read(file))
    return ()


def issuer_urls(certificate: bytes) -> list[str]:
    try:
        extensions = x509.load_der_x509_certificate(certificate).extensions
        return [
            access.access_location.value
            for access in extensions.get_extension_for_class(x509.AuthorityInformationAccess).value
            if access.access_method == AuthorityInformationAccessOID.CA_ISSUERS
            and isinstance(access.access_location, x509.UniformResourceIdentifier)
        ]
    except (*_MALFORMED, x509.ExtensionNotFound):
        return []


def issuer_among(candidates: Iterable[bytes], certificate: bytes) -> bytes | None:
    """The intermediate that signed it. A root is of no use: it is either trusted already, or must not be."""
    for candidate in candidates:
        with contextlib.suppress(*_MALFORMED, exceptions.InvalidSignature):
            issuer = x509.load_der_x509_certificate(candidate)
            if issuer.subject != issuer.issuer:
                x509.load_der_x509_certificate(certificate).verify_directly_issued_by(issuer)
                return candidate
    return None
