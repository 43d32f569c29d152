"""A cell as text, and what is said of a bad one."""

# Bytes that are not UTF-8 arrive as surrogates, and are taken for Windows-1252.
_LEGACY = {0xDC00 + byte: bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(128, 256)}
# Joined files leave byte-order marks at the start of a line, and fixed-width exports pad with NULs.
_PADDING = " \t\r\n\0\N{NO-BREAK SPACE}\N{IDEOGRAPHIC SPACE}\N{ZERO WIDTH NO-BREAK SPACE}"


class FileError(Exception):
    """What is wrong with the file being read, and how to mend it. The caller knows which file that is."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line


def tidy(cell: str) -> str:
    return (cell if cell.isascii() else cell.translate(_LEGACY)).strip(_PADDING)


def show(text: str, most: int = 60) -> str:
    """Short, on one line, and with no control characters."""
    text = tidy(text)
    return repr(text[:most]) + ("..." if len(text) > most else "")
