"""Loads a kit: a folder with its holder's certificate and key, and the trusted CA certificate."""

import os
import ssl
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.serialization import Encoding, load_pem_private_key
from cryptography.x509.oid import NameOID

from copac.common.errors import InputError
from copac.common.system import UNIX

AUTHORITY = "ca.pem"
CERTIFICATE = "cert.pem"
KEY = "key.pem"
REQUEST = "request.pem"  # only where the site made its own key
REVOKED = "revoked.pem"  # the center's kit only
TOKEN = "token"  # the center's and the operator's kits only


@dataclass(frozen=True)
class Identity:
    """The holder's name, role, validity period and hosts, as read from a certificate."""

    name: str
    role: str  # "authority", "center", "operator" or "site"
    serial: int
    starts: datetime
    expires: datetime
    hosts: tuple[str, ...]

    @classmethod
    def of(cls, pem: bytes) -> Self:
        certificate = x509.load_pem_x509_certificate(pem)
        subject = {part.oid: str(part.value) for part in certificate.subject}
        return cls(
            name=subject.get(NameOID.COMMON_NAME, ""),
            role=subject.get(NameOID.ORGANIZATIONAL_UNIT_NAME, ""),
            serial=certificate.serial_number,
            starts=certificate.not_valid_before_utc,
            expires=certificate.not_valid_after_utc,
            hosts=tuple(
                str(host.value)
                for extension in certificate.extensions
                if isinstance(extension.value, x509.SubjectAlternativeName)
                for host in extension.value
            ),
        )

    def untimely(self) -> str | None:
        """Returns an error message if the certificate is expired or not yet valid, else None."""
        now = datetime.now(UTC)
        if now > self.expires:
            if self.role == "authority":
                whose = "the authority"
                remedy = "make a new one and new kits: `copac certs init`"
            else:
                whose = repr(self.name)
                remedy = "get a new kit from `copac certs issue`"
            return (
                f"the certificate of {whose} expired on {self.expires:%Y-%m-%d %H:%M} UTC: {remedy}"
            )
        if now < self.starts:
            return (
                f"the certificate of {self.name!r} is not valid until "
                f"{self.starts:%Y-%m-%d %H:%M} UTC: check this machine's clock"
            )
        return None


@dataclass(frozen=True, repr=False)
class Kit:
    """A kit's files as PEM, with what they say of its holder and its authority."""

    folder: Path
    authority: bytes
    certificate: bytes
    key: bytes
    identity: Identity
    issuer: Identity
    tls: ssl.SSLContext = field(compare=False)  # a server's for the center, and else a client's

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Loads and validates a kit, naming the cause where a TLS handshake would just fail."""
        try:
            authority = (folder / AUTHORITY).read_bytes()
            certificate = (folder / CERTIFICATE).read_bytes()
            key = (folder / KEY).read_bytes()
            issuer = x509.load_pem_x509_certificate(authority)
            issued = x509.load_pem_x509_certificate(certificate)
            public_key = load_pem_private_key(key, None).public_key()
            key_file = (folder / KEY).stat()
        except OSError as error:
            raise InputError(
                f"cannot read {error.filename}: {error.strerror}. "
                "--certs takes a kit: a folder written by `copac certs`, such as DIR/operator"
            ) from None
        except (ValueError, TypeError):
            raise InputError(f"the kit {folder} is damaged: copy or issue it again") from None
        if UNIX and _is_exposed(key_file):  # Windows keeps its permissions elsewhere
            raise InputError(f"other users can read {folder / KEY}: run `chmod -R go= {folder}`")
        if public_key != issued.public_key():
            raise InputError(f"{folder / KEY} is not the key of the certificate beside it")
        try:
            issued.verify_directly_issued_by(issuer)
        except (ValueError, InvalidSignature):
            raise InputError(
                f"{folder / CERTIFICATE} is from another authority than the {AUTHORITY} beside it"
            ) from None
        identity = Identity.of(certificate)
        serves = identity.role == "center"
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if serves else ssl.PROTOCOL_TLS_CLIENT)
        try:
            tls.load_verify_locations(cadata=issuer.public_bytes(Encoding.DER))
            tls.load_cert_chain(folder / CERTIFICATE, folder / KEY)
        except OSError:
            raise InputError(f"the kit {folder} is damaged, or changed as it was read") from None
        kit = cls(folder, authority, certificate, key, identity, Identity.of(authority), tls)
        if reason := kit.untimely():
            raise InputError(reason)
        return kit

    def untimely(self) -> str | None:
        """Says why the kit is not valid now, if it is not. The authority is named first."""
        return self.issuer.untimely() or self.identity.untimely()

    def revoked(self) -> set[int]:
        """Reads the revoked serial numbers from the center's current revocation list (CRL)."""
        path = self.folder / REVOKED
        try:
            crl = x509.load_pem_x509_crl(path.read_bytes())
        except (OSError, ValueError):
            raise InputError(f"{path} is missing or damaged: copy the center's kit again") from None
        signer = x509.load_pem_x509_certificate(self.authority).public_key()
        if not crl.is_signature_valid(signer):  # type: ignore[arg-type]
            raise InputError(f"{path} is from another authority")
        return {entry.serial_number for entry in crl}


def _is_exposed(key_file: os.stat_result) -> bool:
    """Whether a key is open to others than its owner.

    Root may lend a key to a user through its group, as Kubernetes does when it mounts a Secret.
    """
    is_lent = key_file.st_uid == 0 and os.geteuid() != 0
    return bool(key_file.st_mode & (0o037 if is_lent else 0o077))
