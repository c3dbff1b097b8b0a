"""Bookmarks: how a source keeps its place in the run's state, and goes on from there.

`bookmark.py` finds and saves the place. A place is either a `Watermark`, for records with a field
that grows, or an `Inbox`, for whole files.
"""
