"""Reads files that are one text each. The text of a mail is its subject and its decoded body."""

import codecs
import email
import email.errors
import email.policy
import re
from collections.abc import Iterator
from html.parser import HTMLParser
from typing import cast

import numpy as np

from sparkpool.arrays import strings
from sparkpool.sources.files.content import names_utf8, open_content
from sparkpool.sources.files.formats import scanners
from sparkpool.sources.files.formats.conversions import read_whole
from sparkpool.sources.files.formats.delimited import DelimitedLayout
from sparkpool.sources.files.formats.records import Records
from sparkpool.sources.files.listing import CorpusFile
from sparkpool.sources.read_options import BadFile

_MAIL_NAME = re.compile(r"\.eml(\.\w+)?$", re.I)
# Lines of the form "Name: value", which may be folded, after the line that a mailbox puts before each mail.
_MAIL_HEADER = re.compile(rb"(?:From .*\n)?(?:[\w-]+:.*\n(?:[ \t].*\n)*)+")
_LOST_PARTS = (email.errors.StartBoundaryNotFoundDefect, email.errors.CloseBoundaryNotFoundDefect)
_INLINE_TAGS = {"a", "b", "em", "font", "i", "span", "strong", "u"}  # Any other tag ends a word.


class DocumentLayout(DelimitedLayout):
    """The whole file is one record."""

    def records(
        self, file: CorpusFile, start: int, stop: int | None, with_fields: bool = True
    ) -> Iterator[Records]:
        with open_content(file) as stream:
            content = read_whole(stream)
        try:
            data = np.frombuffer(_document_text(file.name, content, self.options.encoding), np.uint8)
        except (LookupError, UnicodeError) as error:
            raise BadFile(f"Its text cannot be decoded ({error}). Save it as UTF-8.") from error
        span = np.array([0, len(data)])
        yield Records(data, span[None], np.array([scanners.OK]), strings(data, span))


def _document_text(name: str, content: bytes, encoding: str) -> bytes:
    """The text as UTF-8. Invalid bytes stay invalid, which makes the row bad."""
    if _is_mail(name, mail := content.removeprefix(codecs.BOM_UTF8)):
        content = _mail_text(mail, encoding).encode(errors="surrogatepass")
    elif not names_utf8(encoding):
        content = content.decode(encoding, "surrogateescape").encode(errors="surrogatepass")
    return content.removeprefix(codecs.BOM_UTF8)


def _is_mail(name: str, content: bytes) -> bool:
    """Mail folders name their files by number, so a sender and a MIME version in the header count too."""
    header = b"\n" + found[0].lower() if (found := _MAIL_HEADER.match(content, 0, 1 << 16)) else b""
    return bool(_MAIL_NAME.search(name)) or (b"\nfrom:" in header and b"\nmime-version:" in header)


def _mail_text(content: bytes, default_encoding: str) -> str:
    """The subject, and below it the plain body or else the text of the HTML one. Attachments are left out."""
    message = email.message_from_bytes(content, policy=email.policy.default)
    if any(isinstance(fault, _LOST_PARTS) for part in message.walk() for fault in part.defects):
        raise BadFile("It is a mail whose parts are cut off or damaged. Export it again.")
    text = ""
    if (body := message.get_body(("plain", "html"))) is not None:
        if transfer := body.get("content-transfer-encoding"):  # `email` does not know it with a space.
            body.replace_header("content-transfer-encoding", transfer.strip())
        payload = cast(bytes, body.get_payload(decode=True))
        # Many programs declare ASCII whatever they send, so that says no more than a missing charset.
        charset = body.get_content_charset("us-ascii")
        text = payload.decode(default_encoding if charset == "us-ascii" else charset, "surrogateescape")
        if body.get_content_subtype() == "html":
            text = _VisibleText.of(text)
    return f"{message.get('subject', '')}\n{text}".strip()


class _VisibleText(HTMLParser):
    """The text of an HTML page, without its tags, scripts and styles."""

    def __init__(self) -> None:
        super().__init__()
        self.pieces: list[str] = []

    @classmethod
    def of(cls, page: str) -> str:
        parser = cls()
        parser.feed(page)
        parser.close()
        return " ".join("".join(parser.pieces).split())

    def handle_starttag(self, tag: str, attributes: object = None) -> None:
        self.pieces.append("" if tag in _INLINE_TAGS else " ")

    handle_endtag = handle_starttag

    def handle_data(self, data: str) -> None:
        if not self.cdata_elem:  # The parser sets this inside a script or a style.
            self.pieces.append(data)
