"""Small documents, written from scratch."""

import hashlib
import io
import zipfile

from cryptography.hazmat.decrepit.ciphers.algorithms import ARC4
from cryptography.hazmat.primitives.ciphers import Cipher

SENTENCE = "The ferry leaves the north quay at noon."
PICTURE = "q 600 0 0 800 0 0 cm /Picture Do Q "
_PADDING = bytes.fromhex("28bf4e5e4e758a4164004e56fffa01082e2e00b6d0683e802f0ca9fe6453697a")
_DUBLIN_CORE = (
    '<metadata xmlns:dc="http://purl.org/dc/elements/1.1/"><dc:title>Tide tables</dc:title>'
    "<dc:creator>Ann Lee</dc:creator><dc:date>2024-02-01T10:00:00Z</dc:date><dc:language>de</dc:language></metadata>"
)
_OOXML = "http://schemas.openxmlformats.org"


def line(text, y=700, x=72, size=11):
    return f"BT /Font {size} Tf {x} {y} Td ({text}) Tj ET "


def _rc4(key, data):
    return Cipher(ARC4(key), None).encryptor().update(data)


def pdf(*pages, info="", catalog="", password=None):
    """Each page is its drawing commands. With an empty `password`, only the owner has one."""
    owner, lock = b"o" * 32, ""
    if password is not None:  # revision 2 of the standard security handler
        key = hashlib.md5((password.encode() + _PADDING)[:32] + owner + b"\xc0\xff\xff\xff" + b"id").digest()[:5]
        lock = f"<</Filter/Standard/V 1/R 2/P -64/O<{owner.hex()}>/U<{_rc4(key, _PADDING).hex()}>>>"

    def stream(number, data, entries=""):
        if lock:
            data = _rc4(hashlib.md5(key + number.to_bytes(3, "little") + b"\0\0").digest()[:10], data)
        return f"<<{entries}/Length {len(data)}>>\nstream\n{data.decode('latin-1')}\nendstream"

    kids = " ".join(f"{7 + 2 * number} 0 R" for number in range(len(pages)))
    objects = [
        f"<</Type/Catalog/Pages 2 0 R{catalog}>>",
        f"<</Type/Pages/Kids[{kids}]/Count {len(pages)}>>",
        "<</Type/Font/Subtype/Type1/BaseFont/Helvetica/Encoding/WinAnsiEncoding>>",
        stream(4, b"\x80" * 4, "/Type/XObject/Subtype/Image/Width 2/Height 2/ColorSpace/DeviceGray/BitsPerComponent 8"),
        f"<<{info}>>",
        lock or "null",
    ]
    for commands in pages:
        own = f"/Resources<</Font<</Font 3 0 R>>/XObject<</Picture 4 0 R>>>>/Contents {len(objects) + 2} 0 R"
        objects += [f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]{own}>>"]
        objects += [stream(len(objects) + 1, commands.encode("latin-1"))]
    file, table = "%PDF-1.4\n", ""
    for number, text in enumerate(objects, 1):
        table += f"{len(file):010} 00000 n \n"
        file += f"{number} 0 obj\n{text}\nendobj\n"
    trailer = f"/Size {len(objects) + 1}/Root 1 0 R/Info 5 0 R/ID[(id)(id)]{'/Encrypt 6 0 R' * bool(lock)}"
    table = f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n{table}"
    return f"{file}{table}trailer\n<<{trailer}>>\nstartxref\n{len(file)}\n%%EOF\n".encode("latin-1")


def zipped(parts):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in parts.items():
            archive.writestr(name, text)
    return file.getvalue()


def _relations(kind, target):
    relation = f'<Relationship Id="r" Type="{_OOXML}/officeDocument/2006/relationships/{kind}" Target="{target}"/>'
    return f'<Relationships xmlns="{_OOXML}/package/2006/relationships">{relation}</Relationships>'


def _ooxml(main, media_type, parts):
    own = f'<Override PartName="/{main}" ContentType="application/vnd.openxmlformats-officedocument.{media_type}"/>'
    types = f'<Types xmlns="{_OOXML}/package/2006/content-types">{own}</Types>'
    common = {"[Content_Types].xml": types, "_rels/.rels": _relations("officeDocument", main)}
    return zipped(common | {"docProps/core.xml": _DUBLIN_CORE} | parts)


def docx(text=SENTENCE):
    body = f'<document xmlns="{_OOXML}/wordprocessingml/2006/main"><body><p><r><t>{text}</t></r></p></body></document>'
    return _ooxml("word/document.xml", "wordprocessingml.document.main+xml", {"word/document.xml": body})


def pptx():
    spaces = (
        f'xmlns="{_OOXML}/presentationml/2006/main" xmlns:a="{_OOXML}/drawingml/2006/main" '
        f'xmlns:r="{_OOXML}/officeDocument/2006/relationships"'
    )
    shape = f"<sp><txBody><a:p><a:r><a:t>{SENTENCE}</a:t></a:r></a:p></txBody></sp>"
    slides = '<sldIdLst><sldId id="256" r:id="r"/></sldIdLst>'
    parts = {
        "ppt/presentation.xml": f"<presentation {spaces}>{slides}</presentation>",
        "ppt/_rels/presentation.xml.rels": _relations("slide", "slides/slide1.xml"),
        "ppt/slides/slide1.xml": f"<sld {spaces}><cSld><spTree>{shape}</spTree></cSld></sld>",
    }
    return _ooxml("ppt/presentation.xml", "presentationml.presentation.main+xml", parts)


def odt(manifest=""):
    def space(name):
        return f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'

    body = f"<office:body><office:text><text:p>{SENTENCE}</text:p></office:text></office:body>"
    spaces = f"{space('office')} {space('text')}"
    return zipped(
        {
            "mimetype": "application/vnd.oasis.opendocument.text",
            "content.xml": f"<office:document-content {spaces}>{body}</office:document-content>",
            "meta.xml": _DUBLIN_CORE,
            "META-INF/manifest.xml": f"<manifest:manifest {space('manifest')}>{manifest}</manifest:manifest>",
        }
    )


def epub(html=f"<p>{SENTENCE}</p>", **parts):
    item = '<item id="one" href="one.xhtml" media-type="application/xhtml+xml"/>'
    contents = f'{_DUBLIN_CORE}<manifest>{item}</manifest><spine><itemref idref="one"/></spine>'
    space = "urn:oasis:names:tc:opendocument:xmlns:container"
    root = '<rootfiles><rootfile full-path="book.opf" media-type="application/oebps-package+xml"/></rootfiles>'
    return zipped(
        {
            "mimetype": "application/epub+zip",
            "META-INF/container.xml": f'<container xmlns="{space}">{root}</container>',
            "book.opf": f'<package xmlns="http://www.idpf.org/2007/opf" version="3.0">{contents}</package>',
            "one.xhtml": f'<html xmlns="http://www.w3.org/1999/xhtml"><body>{html}</body></html>',
        }
        | parts
    )
