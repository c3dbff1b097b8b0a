"""Reading JSON APIs.

The stages are `read_http` in `source.py`, and `fetch` in `fetch.py` with its `templates.py`. APIs
agree on no way of paging, so the other files are there to find every page:

- `roles.py` tells what a name such as `has_more` or `nextPageToken` means.
- `entries.py` lists the values beside a reply's records, each with its role.
- `page.py` reads from those entries whether more pages exist.
- `records.py` takes the records out of a reply, unless it reports an error.
- `pager.py` makes the request for the next page.
- `discovery.py` searches for the `paging=` that an error suggests.
- `reader.py` has the loop over the pages, and the checks that none was missed.
"""
