"""A short, lasting name for a text."""

import hashlib


def digest(text: str) -> str:
    """Return 20 hex digits for a text. They are stored in bookmarks, so they must not change."""
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=10).hexdigest()
