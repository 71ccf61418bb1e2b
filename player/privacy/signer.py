"""Signs a site's key with its kit, and checks other sites' keys against the same authority."""

from collections.abc import Callable
from typing import cast

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.utils import (
    decode_dss_signature,
    encode_dss_signature,
)
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from copac.common import pb
from copac.common.net.kit import Identity, Kit

SCALAR_BYTES = 32  # of each of the two numbers, r and s, of a signature on the curve P-256


class Signer:
    def __init__(self, kit: Callable[[], Kit]) -> None:
        self._kit = kit  # read for each use, since a kit can be renewed

    def sign(self, claim: bytes) -> tuple[bytes, bytes]:
        """Returns the site's certificate, and a signature of a fixed length."""
        kit = self._kit()
        key = cast(ec.EllipticCurvePrivateKey, load_pem_private_key(kit.key, None))
        r, s = decode_dss_signature(key.sign(claim, ec.ECDSA(SHA256())))
        return kit.certificate, r.to_bytes(SCALAR_BYTES) + s.to_bytes(SCALAR_BYTES)

    def verify(self, name: str, proof: pb.Key, claim: bytes) -> bool:
        """Returns whether a site of that name signed the claim.

        Dates are not checked, or a job could not be replayed after a neighbour's kit expired.
        """
        authority = x509.load_pem_x509_certificate(self._kit().authority)
        try:
            certificate = x509.load_pem_x509_certificate(proof.certificate)
            certificate.verify_directly_issued_by(authority)
            r = int.from_bytes(proof.signature[:SCALAR_BYTES])
            s = int.from_bytes(proof.signature[SCALAR_BYTES:])
            key = cast(ec.EllipticCurvePublicKey, certificate.public_key())
            key.verify(encode_dss_signature(r, s), claim, ec.ECDSA(SHA256()))
        except (ValueError, TypeError, InvalidSignature):
            return False
        identity = Identity.of(proof.certificate)
        return identity.name == name and identity.role == "site"
