"""Loads a kit: a folder with its holder's certificate and key, and the trusted CA certificate."""

import ssl
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from cryptography.x509.oid import NameOID

from copac.common.errors import InputError

AUTHORITY = "ca.pem"
CERTIFICATE = "cert.pem"
KEY = "key.pem"
REVOKED = "revoked.pem"  # the center's kit only
TOKEN = "token"  # the center's and the operator's kits only


@dataclass(frozen=True)
class Identity:
    """The holder's name, role, validity period and hosts, as read from a certificate."""

    name: str
    role: str  # "center", "operator" or "site"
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
            return (
                f"the certificate of {self.name!r} expired on {self.expires:%Y-%m-%d %H:%M} UTC: "
                "get a new kit from `copac certs issue`"
            )
        if now < self.starts:
            return (
                f"the certificate of {self.name!r} is not valid until "
                f"{self.starts:%Y-%m-%d %H:%M} UTC: check this machine's clock"
            )
        return None


@dataclass(frozen=True, repr=False)
class Kit:
    folder: Path
    authority: bytes
    certificate: bytes
    key: bytes
    identity: Identity

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Loads and validates a kit, naming the cause where a TLS handshake would just fail."""
        try:
            authority, certificate, key = (
                (folder / name).read_bytes() for name in (AUTHORITY, CERTIFICATE, KEY)
            )
            issuer, issued = map(x509.load_pem_x509_certificate, (authority, certificate))
            public_key = load_pem_private_key(key, None).public_key()
        except OSError as error:
            raise InputError(
                f"cannot read {error.filename}: {error.strerror}. "
                "--certs takes a kit: a folder written by `copac certs`, such as DIR/operator"
            ) from None
        except (ValueError, TypeError):
            raise InputError(f"the kit {folder} is damaged: copy or issue it again") from None
        if (folder / KEY).stat().st_mode & 0o077:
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
        if reason := identity.untimely():
            raise InputError(reason)
        return cls(folder, authority, certificate, key, identity)

    def tls(self, side: int) -> ssl.SSLContext:
        context = ssl.SSLContext(side)
        context.load_verify_locations(cadata=self.authority.decode())
        context.load_cert_chain(self.folder / CERTIFICATE, self.folder / KEY)
        return context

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
