"""The reply shapes of real APIs, each as a small server that pages through made-up records."""

from dataclasses import dataclass
from typing import Any

SIZE = 10


def records(count):
    return [{"id": 101 + n, "name": f"record {n}"} for n in range(count)]


@dataclass
class Page:
    """What a reply is made from. `on` gives its argument on every page but the last."""

    api: "Api"
    url: str
    start: int
    total: int

    def __post_init__(self):
        self.items = records(self.total)[self.start : self.start + SIZE]
        self.size = len(self.items)
        self.more = self.start + SIZE < self.total
        self.number, self.pages = self.start // SIZE + 1, -(-self.total // SIZE)
        self.here, self.mark = self.api.mark(self.start), self.api.mark(self.start + self.size)
        self.path = f"/list?{self.api.param}={self.mark}"
        self.link = self.url + self.path
        self.cursor, self.next = self.on(self.mark), self.on(self.link)

    def on(self, value, otherwise=None):
        return value if self.more else otherwise

    def only(self, **fields):
        return self.on(fields, {})


@dataclass
class Api:
    """`by` says what `param` holds. Any other parameter is ignored."""

    name: str
    root: str | None
    param: str
    by: str
    reply: Any
    first: int = 0
    is_followed: bool = False
    in_header: bool = False

    def mark(self, start):
        return {
            "offset": start + self.first,
            "page": -(-start // SIZE) + self.first,
            "cursor": f"c{start}x",
            "id": 100 + start,
        }[self.by]

    def start(self, mark):
        number = int(mark.strip("cx")) if self.by == "cursor" else int(mark) - self.first
        return max({"page": number * SIZE, "id": number - 100}.get(self.by, number), 0)

    def server(self, total):
        def answer(request):
            mark = (request.headers if self.in_header else request.query).get(self.param)
            try:
                start = 0 if mark is None else self.start(mark)
            except ValueError:
                return 400, {}, {"message": "bad parameter"}
            return self.reply(Page(self, request.server.url, start, total))

        return answer


def followed(*arguments, **options):
    return Api(*arguments, **options, is_followed=True)


def headed(headers, body, status=200):
    return status, {name: value for name, value in headers.items() if value is not None}, body


# fmt: off
APIS = [
    followed("GitHub", None, "page", "page", lambda p: headed(
        {"Link": p.on(f'<{p.link}>; rel="next"'), "X-RateLimit-Remaining": 59,
         "X-RateLimit-Limit": 10}, p.items), first=1),
    followed("GitHub search", "items", "page", "page", lambda p: headed(
        {"Link": p.on(f'<{p.link}>; rel="next"')},
        {"total_count": p.total, "incomplete_results": False, "items": p.items}), first=1),
    followed("Shopify", "products", "page_info", "cursor", lambda p: headed(
        {"Link": p.on(f'<{p.link}>; rel="next"')}, {"products": p.items})),
    followed("Sentry", None, "cursor", "cursor", lambda p: headed(
        {"Link": f'<{p.url}>; rel="previous"; results="false", '
                 f'<{p.link}>; rel="next"; results="{str(p.more).lower()}"'}, p.items)),
    followed("Django REST framework", "results", "page", "page", lambda p: {
        "count": p.total, "next": p.next, "previous": None, "results": p.items}, first=1),
    followed("Microsoft Graph", "value", "$skiptoken", "cursor", lambda p: {
        "@odata.context": f"{p.url}/$metadata#users", "value": p.items,
        p.on("@odata.nextLink", "@odata.deltaLink"): p.link}),
    followed("OData 2", "d.results", "$skiptoken", "cursor", lambda p: {
        "d": {"results": p.items, "__count": str(p.total), **p.only(__next=p.link)}}),
    followed("Salesforce", "records", "locator", "cursor", lambda p: {
        "totalSize": p.total, "done": not p.more, "records": p.items,
        **p.only(nextRecordsUrl=p.path)}),
    followed("FHIR", "entry", "_getpagesoffset", "offset", lambda p: {
        "resourceType": "Bundle", "id": "b1", "type": "searchset", "total": p.total,
        "link": [{"relation": "self", "url": p.url},
                 *p.on([{"relation": "next", "url": p.link}], [])],
        **({"entry": p.items} if p.items else {})}),
    followed("JSON:API", "data", "page[offset]", "offset", lambda p: {
        "data": p.items, "links": {"self": p.url, "next": p.next},
        "included": [{"id": 1, "type": "author", "next": "x"}]}),
    followed("Spring HAL", "_embedded.orders", "page", "page", lambda p: {
        **({"_embedded": {"orders": p.items}} if p.items else {}),
        "_links": {"self": {"href": p.url}, **p.only(next={"href": p.link})},
        "page": {"size": SIZE, "totalElements": p.total, "totalPages": p.pages,
                 "number": p.number - 1}}),
    followed("HubSpot", "results", "after", "cursor", lambda p: {
        "results": p.items, **p.only(paging={"next": {"after": p.mark, "link": p.link}})}),
    followed("Asana", "data", "offset", "cursor", lambda p: {
        "data": p.items, "next_page": p.on({"offset": p.mark, "path": "/x", "uri": p.link})}),
    followed("Facebook Graph", "data", "after", "cursor", lambda p: {
        "data": p.items,
        "paging": {"cursors": {"before": p.here, "after": p.mark}, **p.only(next=p.link)}}),
    followed("Twilio", "messages", "PageToken", "cursor", lambda p: {
        "messages": p.items, "page": p.number - 1, "page_size": 50, "start": p.start,
        "end": p.start + p.size - 1, "first_page_uri": "/list", "next_page_uri": p.on(p.path)}),
    followed("Spotify search", "tracks.items", "offset", "offset", lambda p: {
        "artists": {"items": [], "next": f"{p.url}/artists?offset=10", "total": 900},
        "tracks": {"href": f"{p.url}/list?offset={p.start}", "items": p.items, "limit": SIZE,
                   "next": p.next, "offset": p.start, "total": p.total}}),
    followed("Zendesk", "tickets", "page[after]", "cursor", lambda p: {
        "tickets": p.items, "links": {"next": p.link, "prev": p.url},
        "meta": {"has_more": p.more, "after_cursor": p.mark, "before_cursor": p.here}}),
    followed("Zendesk export", "users", "cursor", "cursor", lambda p: {
        "users": p.items, "after_cursor": p.mark, "after_url": p.link, "before_cursor": None,
        "before_url": None, "end_of_stream": not p.more}),
    followed("Zendesk export by time", "tickets", "start_time", "offset", lambda p: {
        "tickets": p.items, "count": p.size, "end_time": 1700000000, "next_page": p.link,
        "end_of_stream": not p.more}),
    followed("CKAN datastore", "result.records", "offset", "offset", lambda p: {
        "success": True,
        "result": {"records": p.items, "fields": [{"id": "name", "type": "text"}], "limit": SIZE,
                   "_links": {"start": "/list", "next": p.path}, "total": p.total,
                   "total_was_estimated": False}}),
    followed("DigitalOcean", "droplets", "page", "page", lambda p: {
        "droplets": p.items, "links": p.only(pages={"next": p.link}),
        "meta": {"total": p.total}}, first=1),
    followed("Laravel", "data", "page", "page", lambda p: {
        "current_page": p.number, "data": p.items, "from": p.start + 1, "to": p.start + p.size,
        "last_page": max(p.pages, 1), "last_page_url": f"{p.url}/list?page={p.pages}",
        "next_page_url": p.next, "per_page": SIZE, "total": p.total}, first=1),
    followed("Oracle REST", "items", "offset", "offset", lambda p: {
        "items": p.items, "hasMore": p.more, "limit": SIZE, "offset": p.start, "count": p.size,
        "links": p.on([{"rel": "next", "href": p.link}], [])}),
    followed("DummyJSON", "products", "skip", "offset", lambda p: {
        "products": p.items, "total": p.total, "skip": p.start, "limit": p.size}),
    followed("Jira", "issues", "startAt", "offset", lambda p: {
        "startAt": p.start, "maxResults": SIZE, "total": p.total, "issues": p.items}),
    Api("Solr", "response.docs", "start", "offset", lambda p: {
        "responseHeader": {"status": 0, "QTime": 1, "params": {"q": "*:*", "rows": "10"}},
        "response": {"numFound": p.total, "start": p.start, "numFoundExact": True,
                     "docs": p.items}}),
    followed("SCIM", "Resources", "startIndex", "offset", lambda p: {
        "schemas": ["list"], "totalResults": p.total, "startIndex": p.start + 1,
        "itemsPerPage": SIZE, "Resources": p.items}, first=1),
    Api("Elasticsearch", "hits.hits", "from", "offset", lambda p: {
        "took": 3, "timed_out": False, "_shards": {"total": 30, "successful": 30},
        "hits": {"total": {"value": p.total, "relation": "eq"}, "hits": p.items}}),
    Api("ArcGIS", "features", "resultOffset", "offset", lambda p: {
        "objectIdFieldName": "id", "fields": [{"name": "id"}], "features": p.items,
        **p.only(exceededTransferLimit=True)}),
    Api("Kubernetes", "items", "continue", "cursor", lambda p: {
        "kind": "PodList", "items": p.items,
        "metadata": {"resourceVersion": "10245", **p.on({"continue": p.mark}, {})}}),
    Api("Pipedrive 2", "data", "cursor", "cursor", lambda p: {
        "success": True, "data": p.items, "additional_data": {"next_cursor": p.cursor}}),
    Api("Pipedrive 1", "data", "start", "offset", lambda p: {
        "success": True, "data": p.items or None, "additional_data": {"pagination": {
            "start": p.start, "limit": SIZE, "more_items_in_collection": p.more,
            **p.only(next_start=p.mark)}}}),
    Api("Zoho CRM", "data", "page", "page", lambda p: {
        "data": p.items, "info": {"per_page": SIZE, "count": p.size, "page": p.number,
                                  "more_records": p.more}}, first=1),
    Api("Zoho Books", "contacts", "page", "page", lambda p: {
        "code": 0, "message": "success", "contacts": p.items,
        "page_context": {"page": p.number, "per_page": SIZE, "has_more_page": p.more}}, first=1),
    Api("Azure DevOps", "value", "continuationToken", "cursor", lambda p: headed(
        {"x-ms-continuationtoken": p.cursor}, {"count": p.size, "value": p.items})),
    Api("Azure Cosmos DB", "Documents", "x-ms-continuation", "cursor", lambda p: headed(
        {"x-ms-continuation": p.cursor, "x-ms-session-token": "0:1", "x-ms-item-count": p.size},
        {"_rid": "d9", "Documents": p.items, "_count": p.size}), in_header=True),
    Api("Heroku", None, "Range", "cursor", lambda p: headed(
        {"Next-Range": p.cursor}, p.items, p.on(206, 200)), in_header=True),
    Api("PostgREST", None, "offset", "offset", lambda p: headed(
        {"Content-Range": f"{p.start}-{p.start + p.size - 1}/*" if p.size else "*/*"}, p.items)),
    Api("PostgREST with a count", None, "offset", "offset", lambda p: headed(
        {"Content-Range": f"{p.start}-{p.start + p.size - 1}/{p.total}" if p.size else "*/0"},
        p.items, 206 if p.size < p.total else 200)),
    Api("WordPress", None, "page", "page", lambda p: headed(
        {"X-WP-Total": p.total, "X-WP-TotalPages": p.pages}, p.items), first=1),
    Api("GitLab", None, "page", "page", lambda p: headed(
        {"X-Page": p.number, "X-Per-Page": SIZE, "X-Next-Page": p.on(p.mark, "")}, p.items),
        first=1),
    Api("Stripe", "data", "starting_after", "id", lambda p: {
        "object": "list", "url": "/list", "has_more": p.more, "data": p.items}),
    Api("OpenAI", "data", "after", "id", lambda p: {
        "object": "list", "data": p.items, "first_id": p.start + 101, "last_id": p.mark,
        "has_more": p.more}),
    Api("Slack", "members", "cursor", "cursor", lambda p: {
        "ok": True, "members": p.items, "response_metadata": {"next_cursor": p.on(p.mark, "")}}),
    Api("Notion", "results", "start_cursor", "cursor", lambda p: {
        "object": "list", "results": p.items, "next_cursor": p.cursor, "has_more": p.more}),
    Api("Airtable", "records", "offset", "cursor", lambda p: {
        "records": p.items, **p.only(offset=p.mark)}),
    Api("Gmail", "messages", "pageToken", "cursor", lambda p: {
        **({"messages": p.items} if p.items else {}), **p.only(nextPageToken=p.mark),
        "resultSizeEstimate": p.total and 201}),
    Api("Google Calendar", "items", "pageToken", "cursor", lambda p: {
        "kind": "calendar#events", "defaultReminders": [{"method": "popup"}], "items": p.items,
        p.on("nextPageToken", "nextSyncToken"): p.mark}),
    Api("BigQuery", "rows", "pageToken", "cursor", lambda p: {
        "jobComplete": True, "totalRows": str(p.total), "totalBytesProcessed": "4096",
        "rows": p.items, **p.only(pageToken=p.mark)}),
    Api("AWS Lambda", "Functions", "Marker", "cursor", lambda p: {
        "Functions": p.items, "NextMarker": p.cursor}),
    Api("Amazon EKS", "clusters", "nextToken", "cursor", lambda p: {
        "clusters": p.items, "nextToken": p.cursor}),
    Api("X", "data", "pagination_token", "cursor", lambda p: {
        **({"data": p.items} if p.items else {}),
        "meta": {"result_count": p.size, "newest_id": "9", **p.only(next_token=p.mark)}}),
    Api("Reddit", "data.children", "after", "cursor", lambda p: {
        "kind": "Listing",
        "data": {"after": p.cursor, "dist": p.size, "children": p.items, "before": None}}),
    Api("Bluesky", "feed", "cursor", "cursor", lambda p: {
        "feed": p.items, **({"cursor": p.mark} if p.items else {})}),
    Api("Zoom", "users", "next_page_token", "cursor", lambda p: {
        "page_count": p.pages, "page_size": SIZE, "total_records": p.total,
        "next_page_token": p.on(p.mark, ""), "users": p.items}),
    Api("Intercom", "data", "starting_after", "cursor", lambda p: {
        "type": "list", "data": p.items, "total_count": p.total,
        "pages": {"page": p.number, "per_page": SIZE, "total_pages": p.pages,
                  **p.only(next={"page": p.number + 1, "starting_after": p.mark})}}),
    Api("MediaWiki", "query.allpages", "apcontinue", "cursor", lambda p: {
        "batchcomplete": "", **p.on({"continue": {"apcontinue": p.mark, "continue": "-||"}}, {}),
        "query": {"allpages": p.items}}),
    Api("Relay connection", "data.issues.nodes", "after", "cursor", lambda p: {
        "data": {"issues": {"nodes": p.items, "pageInfo": {
            "hasNextPage": p.more, "hasPreviousPage": p.start > 0, "endCursor": p.mark}}}}),
    Api("Cloudflare", "result", "page", "page", lambda p: {
        "success": True, "errors": [], "messages": [], "result": p.items,
        "result_info": {"page": p.number, "per_page": SIZE, "count": p.size,
                        "total_count": p.total, "total_pages": p.pages}}, first=1),
    Api("Algolia", "hits", "page", "page", lambda p: {
        "hits": p.items, "page": p.number - 1, "nbHits": p.total, "nbPages": p.pages,
        "hitsPerPage": SIZE, "exhaustiveNbHits": True}),
    Api("Meilisearch", "hits", "offset", "offset", lambda p: {
        "hits": p.items, "offset": p.start, "limit": SIZE, "estimatedTotalHits": p.total + 40}),
    Api("Spring Data", "content", "page", "page", lambda p: {
        "content": p.items, "pageable": {"pageNumber": p.number - 1, "pageSize": SIZE},
        "last": not p.more, "first": p.start == 0, "totalElements": p.total,
        "totalPages": p.pages, "number": p.number - 1, "numberOfElements": p.size}),
    Api("Stack Exchange", "items", "page", "page", lambda p: {
        "items": p.items, "has_more": p.more, "quota_max": 300, "quota_remaining": 299}, first=1),
    Api("Mailchimp", "members", "offset", "offset", lambda p: {
        "members": p.items, "list_id": "a1", "total_items": p.total,
        "_links": [{"rel": "self", "href": p.url, "method": "GET"}]}),
    Api("CouchDB", "rows", "skip", "offset", lambda p: {
        "total_rows": p.total, "offset": p.start, "rows": p.items}),
    Api("World Bank", "1", "page", "page", lambda p: [
        {"page": p.number, "pages": p.pages, "per_page": "10", "total": p.total}, p.items],
        first=1),
    Api("Last.fm", "topartists.artist", "page", "page", lambda p: {
        "topartists": {"artist": p.items, "@attr": {
            "page": str(p.number), "perPage": "10", "totalPages": str(p.pages),
            "total": str(p.total)}}}, first=1),
    Api("LinkedIn", "elements", "start", "offset", lambda p: {
        "elements": p.items, "paging": {"start": p.start, "count": SIZE, "links": []}}),
    followed("openFDA", "results", "skip", "offset", lambda p: {
        "meta": {"results": {"skip": p.start, "limit": SIZE, "total": p.total}},
        "results": p.items}),
    Api("Auth0", "users", "page", "page", lambda p: {
        "start": p.start, "limit": SIZE, "length": p.size, "users": p.items, "total": p.total}),
    Api("Strapi", "data", "pagination[page]", "page", lambda p: {
        "data": p.items, "meta": {"pagination": {
            "page": p.number, "pageSize": SIZE, "pageCount": p.pages, "total": p.total}}}, first=1),
]
# fmt: on
