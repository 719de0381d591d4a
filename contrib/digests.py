"""The digest that the journal and the caches use: 128 bits of BLAKE3, in hexadecimal."""

from blake3 import blake3


def digest(data: bytes | memoryview) -> str:
    return blake3(data).hexdigest(16)


def digest_of(value: object) -> str:
    """Return the digest of a plain value, such as a list of strings. Its `repr` must be the same in every process."""
    return digest(repr(value).encode())
