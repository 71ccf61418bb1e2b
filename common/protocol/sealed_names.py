"""Seals a category's name, so that the center can read it only if two sites hold it.

The name determines a line over a prime field, whose value at 0 is the key that encrypts the name.
Each site sends the ciphertext, and the line's value at a point of its own. Two points give the
line (Shamir, 1979; Davidson et al., 2022). With one, the center can only confirm a right guess.
"""

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from copac.common import pb
from copac.common.data.cells import normalize_text

PRIME = 2**127 - 1
NUMBER_BYTES = 16
TAG_BYTES = 8
PADDED_TO = 64  # bytes, so that a ciphertext does not give a name's length away


def seal(name: str, site: str) -> pb.SealedName:
    """Seals one site's name of a category. Spellings that sites match have the same tag."""
    plain = normalize_text(name)
    key, slope = _number("key", plain), _number("slope", plain)
    text = name.encode()
    padded = text + bytes(PADDED_TO - len(text) % PADDED_TO)
    return pb.SealedName(
        tag=_digest("tag", plain)[:TAG_BYTES],
        share=((key + slope * _number("point", site)) % PRIME).to_bytes(NUMBER_BYTES),
        ciphertext=_cipher(key).encrypt(padded, None),
    )


def unseal(site: str, own: pb.SealedName, other_site: str, other: pb.SealedName) -> str | None:
    """Returns a site's name, given another site's with the same tag; or None if either is wrong."""
    point, other_point = _number("point", site), _number("point", other_site)
    share, other_share = int.from_bytes(own.share), int.from_bytes(other.share)
    slope = (share - other_share) * pow(point - other_point, -1, PRIME)
    key = (share - slope * point) % PRIME
    try:
        return _cipher(key).decrypt(own.ciphertext, None).rstrip(b"\0").decode()
    except (InvalidTag, ValueError):
        return None


def _digest(purpose: str, text: str) -> bytes:
    digest = hashes.Hash(hashes.SHA256())
    digest.update(f"copac sealed name\0{purpose}\0{text}".encode())
    return digest.finalize()


def _number(purpose: str, text: str) -> int:
    return int.from_bytes(_digest(purpose, text)) % PRIME


def _cipher(key: int) -> AESSIV:
    return AESSIV(_digest("cipher", str(key)))
