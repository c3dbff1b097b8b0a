"""The stage `cached`, with its keys and its stores.

`cached.py` declares the stage, and `cache.py` looks results up in one of the `stores.py`. The key
of a result joins that of the item (`keys.py`) with the stages' fingerprint (`fingerprint.py`).
"""
