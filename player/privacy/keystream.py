"""Keys derived from a secret, and the random numbers that their ChaCha20 streams give."""

import numpy as np
from cryptography.hazmat.primitives import hashes, hmac
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms

from copac.common.arrays import Array, Floats, Mask


def derive(key: bytes, *parts: bytes | str) -> bytes:
    """HMAC-SHA256 of the parts, each after its length."""
    mac = hmac.HMAC(key, hashes.SHA256())
    for part in parts:
        data = part.encode() if isinstance(part, str) else part
        mac.update(len(data).to_bytes(8) + data)
    return mac.finalize()


def words(key: bytes, count: int, nonce: bytes = bytes(12)) -> Array:
    stream = Cipher(algorithms.ChaCha20(key, bytes(4) + nonce), None).encryptor()
    return np.frombuffer(stream.update(bytes(8 * count)), "<u8")


def uniform(key: bytes, count: int) -> Floats:
    """Strictly between 0 and 1."""
    return ((words(key, count) >> np.uint64(12)) + 0.5) / 2**52


def normal(key: bytes, count: int) -> Floats:
    """Standard normal numbers, by Box and Muller's method."""
    radii, angles = uniform(key, 2 * count).reshape(2, count)
    return np.asarray(np.sqrt(-2 * np.log(radii)) * np.cos(2 * np.pi * angles))


class Chance:
    """Secret random numbers, fresh at each call."""

    def __init__(self, key: bytes) -> None:
        self._key = key

    def half(self, rows: int) -> Mask:
        """A sample that holds each row with a chance of one half."""
        return uniform(self._next(), rows) < 0.5

    def normal(self, size: int) -> Floats:
        return normal(self._next(), size)

    def _next(self) -> bytes:
        self._key = derive(self._key, "next")
        return derive(self._key, "use")
