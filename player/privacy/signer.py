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


class Signer:
    def __init__(self, kit: Callable[[], Kit]) -> None:
        self._kit = kit  # read for each use, since a kit can be renewed

    def sign(self, claim: bytes) -> tuple[bytes, bytes]:
        """The certificate, and a signature of a fixed length."""
        kit = self._kit()
        key = cast(ec.EllipticCurvePrivateKey, load_pem_private_key(kit.key, None))
        halves = decode_dss_signature(key.sign(claim, ec.ECDSA(SHA256())))
        return kit.certificate, b"".join(half.to_bytes(32) for half in halves)

    def verify(self, name: str, proof: pb.Key, claim: bytes) -> bool:
        """Whether a site of that name signed the claim.

        Dates are not checked, or a job could not be replayed after a neighbour's kit expired.
        """
        authority = x509.load_pem_x509_certificate(self._kit().authority)
        try:
            certificate = x509.load_pem_x509_certificate(proof.certificate)
            certificate.verify_directly_issued_by(authority)
            halves = map(int.from_bytes, (proof.signature[:32], proof.signature[32:]))
            key = cast(ec.EllipticCurvePublicKey, certificate.public_key())
            key.verify(encode_dss_signature(*halves), claim, ec.ECDSA(SHA256()))
        except (ValueError, TypeError, InvalidSignature):
            return False
        identity = Identity.of(proof.certificate)
        return (identity.name, identity.role) == (name, "site")
