"""The fields of an exported record about a URL."""

DEFAULT_FIELDS = ("url", "status", "title", "content_type", "depth", "fetched_at", "location", "error")
CONTENT_FIELDS = ("text", "main_text", "markdown", "problem")
METADATA_FIELDS = ("headline", "description", "author", "published", "language", "structured")
COPY_FIELDS = ("canonical", "duplicate_of")
ALL_FIELDS = (
    *DEFAULT_FIELDS,
    "state",
    "run",
    "change",
    "seed",
    "parent",
    "headers",
    "links",
    "rendered",
    "screenshot",
    "html",
    *CONTENT_FIELDS,
    *METADATA_FIELDS,
    *COPY_FIELDS,
)
CHUNK_FIELDS = ("id", "headings", "anchor", "position", "text", "change")  # a chunk's own, beside those of its page
DEFAULT_CHUNK_FIELDS = ("id", "url", "title", "headings", "anchor", "position", "text")
# What a column holds, if it is not text. Items' columns are judged by their values.
KINDS = {
    "status": "int",
    "depth": "int",
    "run": "int",
    "fetched_at": "time",
    "position": "int",
    "headings": "texts",
    "links": "texts",
    "headers": "json",
    "structured": "json",
    "rendered": "bool",
}
ITEM_KINDS = {"_run": "int", "_fetched_at": "time"}
