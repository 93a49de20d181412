"""With --format documents, the text of a mail is its subject and its decoded body."""

import gzip
from email.message import EmailMessage

import pytest


def mail(body="Die Tür klemmt.", **content_options):
    message = EmailMessage()
    message["From"], message["Subject"] = "ann@example.org", "Zugänge"
    message.set_content(body, **content_options)
    return message


@pytest.mark.parametrize("name", ["1.eml", "1.EML.gz", "1706695200.M1P2.host"])
@pytest.mark.parametrize("charset", ["utf-8", "iso-8859-1"])
@pytest.mark.parametrize("transfer", ["base64", "quoted-printable", "8bit"])
def test_a_mail_is_decoded_by_its_own_headers(read, save, name, charset, transfer):
    content = bytes(mail(charset=charset, cte=transfer))
    path = save(name, gzip.compress(content) if name.endswith(".gz") else content)
    assert read(path, format="documents", encoding="cp1251")["text"] == ["Zugänge\nDie Tür klemmt."]


def test_the_plain_body_wins_and_attachments_are_left_out(read, save):
    message = mail()
    message.add_alternative("<p>other</p>", subtype="html")
    message.add_attachment("attached", filename="a.txt")
    assert read(save("1.eml", bytes(message)), format="documents")["text"] == ["Zugänge\nDie Tür klemmt."]
    (bad,) = read(save("1.eml", bytes(message)[:-30]), format="documents", bad_rows="quarantine").bad
    assert "cut off" in bad.reason


def test_an_html_body_gives_its_visible_text(read, save):
    page = "<style>p {color: red}</style><p>Die T&uuml;r</p><div><b>k</b>lemmt.</div>"
    path = save("1.eml", bytes(mail(page, subtype="html")))
    assert read(path, format="documents")["text"] == ["Zugänge\nDie Tür klemmt."]


@pytest.mark.parametrize("charset", [b"utf-8", b"unheard-of"])
def test_a_body_that_is_not_in_its_charset_is_bad(read, save, charset):
    content = bytes(mail(charset="iso-8859-1", cte="8bit")).replace(b"iso-8859-1", charset)
    result = read(save("1.eml", content), format="documents", bad_rows="quarantine")
    assert (result.rows, len(result.bad)) == ([], 1)


def test_other_documents_follow_the_encoding_flag(read, save):
    path = save("note", "From: Zoë\n\nhello".encode("utf-16"))
    assert read(path, format="documents", encoding="utf-16")["text"] == ["From: Zoë\n\nhello"]


def test_spaces_at_the_ends_of_lines_change_nothing(read, save):
    path = save("1.eml", bytes(mail(cte="base64")).replace(b"base64\n", b"base64 \n"))
    assert read(path, format="documents")["text"] == ["Zugänge\nDie Tür klemmt."]
