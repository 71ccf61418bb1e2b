"""Keys derived from a secret, and the random numbers that their ChaCha20 streams give."""

import numpy as np
from cryptography.hazmat.primitives import hashes, hmac
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from copac.common.arrays import Array, Floats, Mask
from copac.common.data.blocks import spans

ZERO_NONCE = bytes(16)  # each key gives one stream only


def derive(key: bytes, *parts: bytes | str) -> bytes:
    """Derives a key: the HMAC-SHA256 of the parts, each after its length."""
    mac = hmac.HMAC(key, hashes.SHA256())
    for part in parts:
        data = part.encode() if isinstance(part, str) else part
        mac.update(len(data).to_bytes(8))
        mac.update(data)
    return mac.finalize()


def words(key: bytes, count: int) -> Array:
    """Returns the first 64-bit words of a key's stream."""
    stream = Cipher(algorithms.ChaCha20(key, ZERO_NONCE), mode=None).encryptor()
    return np.frombuffer(stream.update(bytes(8 * count)), "<u8")


def keyed_hashes(key: bytes, values: Array) -> Array:
    """Maps 32-bit words to others, by a function that only a key's holder can compute."""
    cipher = Cipher(algorithms.AES(key), modes.ECB()).encryptor()  # equal words must stay equal
    hashed = values.astype("<u4", order="C").ravel()
    for span in spans(len(hashed)):
        blocks = np.zeros((len(hashed[span]), 4), "<u4")
        blocks[:, 0] = hashed[span]
        hashed[span] = np.frombuffer(cipher.update(blocks.tobytes()), "<u4")[::4]
    return hashed.reshape(values.shape)


def uniform(key: bytes, count: int) -> Floats:
    """Returns uniform numbers strictly between 0 and 1, of 52 bits each."""
    return ((words(key, count) >> np.uint64(12)) + 0.5) / 2**52


def normal(key: bytes, count: int) -> Floats:
    """Returns standard normal numbers, by Box and Muller's method."""
    radii, angles = uniform(key, 2 * count).reshape(2, count)
    return np.asarray(np.sqrt(-2 * np.log(radii)) * np.cos(2 * np.pi * angles))


class Chance:
    """Secret random numbers, fresh at each call."""

    def __init__(self, key: bytes) -> None:
        self._key = key

    def half(self, rows: int) -> Mask:
        """Returns a sample that holds each row with a chance of one half."""
        return uniform(self._next_key(), rows) < 0.5

    def normal(self, size: int) -> Floats:
        return normal(self._next_key(), size)

    def _next_key(self) -> bytes:
        self._key = derive(self._key, "next")
        return derive(self._key, "use")
