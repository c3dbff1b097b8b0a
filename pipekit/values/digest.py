"""A short, lasting name for a text."""

import hashlib


def digest(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=10).hexdigest()
