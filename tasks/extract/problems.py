"""Why a response gives no text, or only a part of it."""

NOT_TEXT, EMPTY, SCANNED = "not_text", "empty", "scanned"
ENCRYPTED, DAMAGED, TOO_COSTLY = "encrypted", "damaged", "too_costly"
PARTIAL = PARTLY_SCANNED, PARTLY_DAMAGED = "partly_scanned", "partly_damaged"  # these come with text

PROBLEMS = {
    NOT_TEXT: "it is not a web page, plain text or a document of a known format",
    EMPTY: "there is no text in it, or none in the part that was chosen",
    SCANNED: "its pages are pictures, which would need OCR",
    PARTLY_SCANNED: "some of its pages are pictures, and only the others gave text",
    PARTLY_DAMAGED: "some of its pages are damaged, and only the others gave text",
    ENCRYPTED: "it needs a password, or is locked by DRM",
    DAMAGED: "the file is damaged or incomplete",
    TOO_COSTLY: "reading it passed the limit on time or memory, or crashed the reader",
}
