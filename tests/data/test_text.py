import codecs

import pytest

from bioml.runtime.errors import InputError
from bioml.runtime.text import read_text

MARKS = {
    "utf-8": codecs.BOM_UTF8,
    "utf-16-le": codecs.BOM_UTF16_LE,
    "utf-16-be": codecs.BOM_UTF16_BE,
    "utf-32-le": codecs.BOM_UTF32_LE,
    "utf-32-be": codecs.BOM_UTF32_BE,
}


@pytest.mark.parametrize("text", ["", "é", "path,subject\r\nŞükrü/0.png,Şükrü\r\n", "掌,𠮷\n"])
@pytest.mark.parametrize(("encoding", "mark"), [("utf-8", b""), *MARKS.items()])
def test_unicode_is_read_exactly(text, encoding, mark, tmp_path):
    (tmp_path / "a.csv").write_bytes(mark + text.encode(encoding))
    assert read_text(tmp_path / "a.csv") == text


@pytest.mark.parametrize(
    ("name", "encoding"), [("Søren", "cp1252"), ("Иван", "cp1251"), ("张伟", "gbk")]
)
def test_a_code_page_is_refused_with_its_line(name, encoding, tmp_path):
    (tmp_path / "a.csv").write_bytes(f"path,subject\n0.png,{name}\n".encode(encoding))
    with pytest.raises(InputError, match=r"line 2: .* save it as UTF-8"):
        read_text(tmp_path / "a.csv")
