"""The certificate authority: a folder that holds its key and the kits that it has issued."""

import fcntl
import hashlib
import ipaddress
import re
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Self, TypeAlias

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
    load_pem_private_key,
)
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from copac.common.errors import InputError
from copac.common.net.address import HOST_NAME
from copac.common.net.kit import AUTHORITY, CERTIFICATE, KEY, REQUEST, REVOKED, TOKEN, Identity
from copac.common.settings.site import check_name
from copac.common.storage.private import move, private_folder, write_private

PrivateKey: TypeAlias = ec.EllipticCurvePrivateKey
PublicKey: TypeAlias = ec.EllipticCurvePublicKey

DAYS = 730
AUTHORITY_DAYS = 3650
CLOCK_SKEW = timedelta(days=1)
NAME_BYTES = 64  # X.509's limit on a common name
CRL_NUMBER = "crlnumber"  # the authority's file with the number of its latest revocation list


class Authority:
    """Issues and revokes kits. Its own files are in `authority/`, beside the kits' folders."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._home = folder / "authority"
        try:
            self._certificate = x509.load_pem_x509_certificate(
                (self._home / AUTHORITY).read_bytes()
            )
            self._key = _read_key(self._home)
        except FileNotFoundError:
            raise InputError(f"{folder} holds no authority: run `copac certs init` first") from None
        except (OSError, ValueError) as error:
            raise InputError(f"cannot read the authority in {self._home}: {error}") from None

    @classmethod
    def create(cls, folder: Path, hosts: Sequence[str], days: float = DAYS) -> Self:
        """Writes a new authority, and the kits of the center and the operator."""
        _alternative_names(hosts)  # raises on a wrong host, before anything is written
        if any((folder / name / KEY).exists() for name in ("authority", "center", "operator")):
            raise InputError(f"{folder} holds keys already: give a new folder")
        home = private_folder(private_folder(folder) / "authority")
        key = ec.generate_private_key(ec.SECP256R1())
        subject = _subject(f"copac authority {secrets.token_hex(4)}", "authority")
        certificate = (
            _builder(subject, key.public_key(), AUTHORITY_DAYS)
            .issuer_name(subject)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(_usage(authority=True), critical=True)
            .sign(key, hashes.SHA256())
        )
        write_private(home / AUTHORITY, certificate.public_bytes(Encoding.PEM))
        write_private(home / KEY, _key_bytes(key))
        authority = cls(folder)
        authority.issue("center", hosts, days)
        authority.issue("operator", days=days)
        return authority

    def kit(self, name: str) -> Path:
        """Returns the folder for a name's kit, escaped so that no name can traverse out."""
        unsafe = r"^\.|[%/\\]"  # a leading dot, a slash of either kind, or the escape itself
        return self.folder / re.sub(unsafe, lambda match: f"%{ord(match[0]):02X}", name)

    def issue(
        self, name: str, hosts: Sequence[str] = (), days: float = DAYS, renew: bool = False
    ) -> Path:
        """Issues a kit. The name's earlier certificates stay valid until expired or revoked."""
        key = ec.generate_private_key(ec.SECP256R1())
        return self._write_kit(name, key, hosts, days, renew)

    def sign(self, name: str, request: Path, days: float = DAYS, renew: bool = False) -> Path:
        """Certifies the key in a site's request, and writes its kit without that key."""
        _check_site(name)
        key = _requested_key(request, name)
        for path in self._home.glob("revoked/*.pem"):
            if x509.load_pem_x509_certificate(path.read_bytes()).public_key() == key:
                raise InputError(f"the key in {request} is revoked: request from a new folder")
        return self._write_kit(name, key, (), days, renew)

    def _write_kit(
        self, name: str, key: PrivateKey | PublicKey, hosts: Sequence[str], days: float, renew: bool
    ) -> Path:
        """Certifies a key and writes the kit, which holds the key only if it is a private one."""
        role = _role(name)
        kit = self.kit(name)
        if hosts and role != "center":
            raise InputError("--host is for the center's certificate only")
        authority = self._certificate.public_bytes(Encoding.PEM)
        if reason := Identity.of(authority).untimely():
            raise InputError(reason)
        with self._locked():
            if (kit / CERTIFICATE).exists():
                existing = Identity.of((kit / CERTIFICATE).read_bytes())
                self._check_replaceable(existing, name, renew)
                hosts = hosts or existing.hosts
            public = key.public_key() if isinstance(key, PrivateKey) else key
            certificate = self._certify(name, public, hosts, days)
            pem = certificate.public_bytes(Encoding.PEM)
            issued = private_folder(self._home / "issued")
            write_private(issued / f"{certificate.serial_number:x}.pem", pem)
            private_folder(kit)
            write_private(kit / AUTHORITY, authority)
            if isinstance(key, PrivateKey):
                write_private(kit / KEY, _key_bytes(key))
            elif (kit / KEY).exists() and _read_key(kit).public_key() != key:
                (kit / KEY).unlink()  # an earlier kit's, which would be copied over the site's own
            write_private(kit / CERTIFICATE, pem)
            if role == "center":
                self._publish()
            if role == "operator":
                write_private(kit / TOKEN, self._token())
        return kit

    def _check_replaceable(self, existing: Identity, name: str, renew: bool) -> None:
        kit = self.kit(name)
        if existing.name != name:
            raise InputError(f"{kit} is the kit of {existing.name!r}: pick another name")
        if renew or existing.untimely() or existing.serial in self._revoked():
            return
        raise InputError(f"{kit} holds a valid kit already: --renew replaces it")

    def revoke(self, name: str) -> None:
        """Revokes every certificate issued to the name so far; for the operator, the token too."""
        if name == "center":
            raise InputError(
                "players do not check for revocation: if the center's key is lost, "
                "start a new authority with `copac certs init`"
            )
        with self._locked():
            issued = {path: Identity.of(path.read_bytes()) for path in self._home.glob("*/*.pem")}
            paths = [path for path, identity in issued.items() if identity.name == name]
            if not paths:
                raise InputError(f"this authority has issued no certificate to {name!r}")
            for path in paths:
                move(path, private_folder(self._home / "revoked") / path.name)
            if name == "operator":
                (self._home / TOKEN).unlink(missing_ok=True)
            self._publish()

    def _certify(
        self, name: str, key: PublicKey, hosts: Sequence[str], days: float
    ) -> x509.Certificate:
        role = _role(name)
        builder = _builder(_subject(name, role), key, days)
        # Only the center's certificate may serve, so no site can pose as the center.
        purpose = ExtendedKeyUsageOID.CLIENT_AUTH
        if role == "center":
            purpose = ExtendedKeyUsageOID.SERVER_AUTH
            builder = builder.add_extension(_alternative_names(hosts), critical=False)
        return (
            builder.issuer_name(self._certificate.subject)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(_usage(authority=False), critical=True)
            .add_extension(x509.ExtendedKeyUsage([purpose]), critical=False)
            .add_extension(self._key_identifier(), critical=False)
            .sign(self._key, hashes.SHA256())
        )

    def _publish(self) -> None:
        """Writes the current revocation list (CRL) and the token to the center's kit."""
        now = datetime.now(UTC)
        entry = x509.RevokedCertificateBuilder().revocation_date(now)
        builder = x509.CertificateRevocationListBuilder(
            issuer_name=self._certificate.subject,
            last_update=now,
            next_update=now + timedelta(days=AUTHORITY_DAYS),
            revoked_certificates=[entry.serial_number(n).build() for n in self._revoked()],
        )
        # RFC 5280 requires both extensions, in its sections 5.2.1 and 5.2.3.
        builder = builder.add_extension(self._key_identifier(), critical=False)
        builder = builder.add_extension(x509.CRLNumber(self._next_crl_number()), critical=False)
        crl = builder.sign(self._key, hashes.SHA256())
        kit = private_folder(self.kit("center"))
        write_private(kit / REVOKED, crl.public_bytes(Encoding.PEM))
        write_private(kit / TOKEN, self._token())

    def _key_identifier(self) -> x509.AuthorityKeyIdentifier:
        return x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())

    def _next_crl_number(self) -> int:
        """Counts one more revocation list. The caller holds the lock."""
        path = self._home / CRL_NUMBER
        latest = path.read_bytes().strip() if path.exists() else b"0"
        if not latest.isdigit():
            raise InputError(f"{path} is damaged: write in it the latest revocation list's number")
        number = int(latest) + 1
        write_private(path, f"{number}\n".encode())
        return number

    def _revoked(self) -> list[int]:
        """Returns the serial numbers of the revoked certificates."""
        return sorted(int(path.stem, 16) for path in self._home.glob("revoked/*.pem"))

    def _token(self) -> bytes:
        """Returns the operator's token, and makes one if there is none."""
        path = self._home / TOKEN
        if not path.exists():
            write_private(path, secrets.token_urlsafe().encode())
        return path.read_bytes()

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Locks the authority, so that concurrent revocations do not drop each other's entry."""
        with (self._home / AUTHORITY).open() as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield


def write_request(kit: Path, name: str) -> Path:
    """Writes a site's certificate signing request, for the folder's key or else a new one."""
    _check_site(name)
    if not (private_folder(kit) / KEY).exists():
        write_private(kit / KEY, _key_bytes(ec.generate_private_key(ec.SECP256R1())))
    builder = x509.CertificateSigningRequestBuilder(_subject(name, "site"))
    request = builder.sign(_read_key(kit), hashes.SHA256())
    write_private(kit / REQUEST, request.public_bytes(Encoding.PEM))
    return kit / REQUEST


def fingerprint(request: Path) -> str:
    """Returns a digest of a request's key, for two people to compare."""
    key = x509.load_pem_x509_csr(request.read_bytes()).public_key()
    encoded = key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    return hashlib.sha256(encoded).digest()[:16].hex(" ", 2)


def _requested_key(request: Path, name: str) -> PublicKey:
    """Returns the key in a request. Raises unless its holder signed it, and for this name."""
    damaged = InputError(f"{request} is damaged, or not from `copac certs request`")
    try:
        asked = x509.load_pem_x509_csr(request.read_bytes())
        key = asked.public_key()
        is_signed = asked.is_signature_valid
    except OSError as error:
        raise InputError(f"cannot read {request}: {error.strerror}") from None
    except (ValueError, UnsupportedAlgorithm):
        raise damaged from None
    if not (is_signed and isinstance(key, PublicKey) and isinstance(key.curve, ec.SECP256R1)):
        raise damaged
    if asked.subject != _subject(name, "site"):
        raise InputError(f"{request} is for {asked.subject.rfc4514_string()!r}, not {name!r}")
    return key


def _read_key(folder: Path) -> PrivateKey:
    try:
        key = load_pem_private_key((folder / KEY).read_bytes(), password=None)
    except (ValueError, TypeError):
        key = None
    if not isinstance(key, PrivateKey):
        raise InputError(f"{folder / KEY} is damaged, or not from `copac certs`")
    return key


def _check_site(name: str) -> None:
    if _role(name) != "site":
        raise InputError(f"requests are for sites: the {name}'s kit comes from `copac certs issue`")


def _role(name: str) -> str:
    """Returns the role that goes with a name. Raises if no kit can have that name."""
    if name in ("center", "operator"):
        return name
    if check_name(name).casefold() in ("authority", "center", "operator"):
        raise InputError(f"a site cannot be named {name!r}")
    if len(name.encode()) > NAME_BYTES:
        raise InputError(f"a name in a certificate takes at most {NAME_BYTES} bytes")
    return "site"


def _alternative_names(hosts: Sequence[str]) -> x509.SubjectAlternativeName:
    if not hosts:
        raise InputError("give --host for each name or IP address that the center is reached by")
    return x509.SubjectAlternativeName([_alternative_name(host) for host in hosts])


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        if not re.fullmatch(HOST_NAME, host, re.ASCII):
            raise InputError(
                f"--host takes a host name or an IP address, without a port, not {host!r}"
            ) from None
        return x509.DNSName(host.lower())


def _subject(name: str, role: str) -> x509.Name:
    parts = {NameOID.ORGANIZATIONAL_UNIT_NAME: role, NameOID.COMMON_NAME: name}
    return x509.Name([x509.NameAttribute(oid, value) for oid, value in parts.items()])


def _builder(subject: x509.Name, key: PublicKey, days: float) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return x509.CertificateBuilder(
        subject_name=subject,
        public_key=key,
        serial_number=x509.random_serial_number(),
        not_valid_before=now - CLOCK_SKEW,
        not_valid_after=now + timedelta(days=days),
    ).add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)


def _usage(authority: bool) -> x509.KeyUsage:
    return x509.KeyUsage(
        digital_signature=not authority,
        key_cert_sign=authority,
        crl_sign=authority,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )


def _key_bytes(key: PrivateKey) -> bytes:
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
