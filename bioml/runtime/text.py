"""Reading users' text files."""

from pathlib import Path

from bioml.runtime.errors import InputError

MOST_TEXT_BYTES = 200 * 2**20


def read_text(path: Path) -> str:
    """A text file in whichever encoding it was saved."""
    from charset_normalizer import from_bytes

    if path.stat().st_size > MOST_TEXT_BYTES:
        raise InputError(f"{path} is larger than {MOST_TEXT_BYTES >> 20} MiB: split it")
    text = from_bytes(path.read_bytes()).best()
    if text is None:
        raise InputError(f"{path} is not a text file: save it as UTF-8 text")
    return str(text)
