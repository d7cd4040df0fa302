"""Reading users' text files."""

import json
from pathlib import Path

from bioml.runtime.errors import InputError

MOST_TEXT_BYTES = 200 * 2**20


def read_text(path: Path) -> str:
    """The text of a file in UTF-8, UTF-16 or UTF-32, without its byte-order mark."""
    if path.stat().st_size > MOST_TEXT_BYTES:
        raise InputError(f"{path} is larger than {MOST_TEXT_BYTES >> 20} MiB: split it")
    return decode_text(path.read_bytes(), str(path))


def decode_text(content: bytes, name: str) -> str:
    """As `read_text`, for a file that came out of an archive.

    A legacy code page is refused: its bytes do not say which one it is, and a guess garbles names.
    """
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{name}, line {line}: not Unicode text, perhaps a Windows code page: "
            'save it as UTF-8 (in Excel, "CSV UTF-8")'
        ) from None
