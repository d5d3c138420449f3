"""Certificates that name where their issuer's is published, which trustme cannot make."""

import datetime
import ipaddress
import ssl
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat


def _name(text):
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])


class Certificate:
    def __init__(self, name, issuer=None, *urls, is_authority=True, issuer_name=None, key=None):
        """Without an issuer it signs itself. A name that is an address makes a server's."""
        self.name, self.key = name, key or ec.generate_private_key(ec.SECP256R1())
        issuer, now, day = issuer or self, datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
        names = _name(issuer_name or issuer.name), _name(name)
        builder = x509.CertificateBuilder(
            *names, self.key.public_key(), x509.random_serial_number(), now - day, now + day
        )
        if name.startswith("127."):
            address, is_authority = x509.IPAddress(ipaddress.ip_address(name)), False
            builder = builder.add_extension(x509.SubjectAlternativeName([address]), False)
        builder = builder.add_extension(x509.BasicConstraints(is_authority, None), True)
        if urls:
            method = x509.AuthorityInformationAccessOID.CA_ISSUERS
            places = [x509.AccessDescription(method, x509.UniformResourceIdentifier(url)) for url in urls]
            builder = builder.add_extension(x509.AuthorityInformationAccess(places), False)
        self.x509 = builder.sign(issuer.key, hashes.SHA256())
        self.der, self.pem = (self.x509.public_bytes(encoding) for encoding in (Encoding.DER, Encoding.PEM))

    def configure(self, context: ssl.SSLContext, file: Path, *chain):
        key = self.key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        file.write_bytes(b"".join([key, self.pem, *(one.pem for one in chain)]))
        context.load_cert_chain(file)
