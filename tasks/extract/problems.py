"""Why a response gives no text, or only a part of it."""

NOT_TEXT, EMPTY, SCANNED, PARTLY_SCANNED = "not_text", "empty", "scanned", "partly_scanned"
ENCRYPTED, DAMAGED, TOO_COSTLY = "encrypted", "damaged", "too_costly"

PROBLEMS = {
    NOT_TEXT: "it is not a web page, plain text or a document of a known format",
    EMPTY: "there is no text in it, or none in the part that was chosen",
    SCANNED: "its pages are pictures, which would need OCR",
    PARTLY_SCANNED: "some of its pages are pictures, and only the others gave text",  # the one that comes with text
    ENCRYPTED: "it needs a password, or is locked by DRM",
    DAMAGED: "the file is damaged or incomplete",
    TOO_COSTLY: "reading it passed the limit on time or memory, or crashed the reader",
}
