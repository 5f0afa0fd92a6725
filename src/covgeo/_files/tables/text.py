"""Delimited text, stored or live. It comes in chunks, which may be cut anywhere."""

import codecs
import re
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

from charset_normalizer import from_bytes

from covgeo._files.logs import Chunk, Log, Origin
from covgeo._files.tables.outline import RawRow, first_data, separator_of
from covgeo._files.tables.parser import Parser
from covgeo._files.tables.reading import Reading
from covgeo._files.tables.sources import RawBlock, TableSource

CHUNK = 2**21  # bytes
_LONGEST = 2**24  # characters in a line
_NOT_A_TABLE = (
    "it is not CSV, TSV, xlsx, Parquet or .npy, or its encoding is not recognised. "
    "If it is text, give its --encoding, such as utf-16-le, cp1251 or cp932."
)


class Text(TableSource):
    """With a `log`, it waits for the first row that has a reading of the columns `needs`."""

    separator: str

    def __init__(
        self,
        path: Path,
        name: Path,
        reading: Reading,
        fitted: Reading,
        needs: Sequence[str],
        log: Log | None,
    ) -> None:
        super().__init__(path, name, reading)
        self.is_live, chunks, data = log is not None, iter(log or self._chunks()), bytearray()
        head, rows, lines = list[Chunk](), list[RawRow](), list[str]()
        for chunk in chunks:
            head.append(chunk)
            data += chunk.data
            if chunk.data and not re.search(rb"[\r\n]", chunk.data) and len(data) <= _LONGEST:
                continue
            self._encoding = reading.encoding or _encoding_of(bytes(data), fitted.encoding)
            lines = "".join(text for text, _, _ in self._texts(head)).split("\n", 2000)[:2000]
            rows = self._first_rows(lines, needs, final=not chunk.data)
            if log and rows and (first := first_data(rows, needs)):
                # A layout is told from what most rows look like, and titles may outnumber them.
                rows += [first] * (50 - sum(row.line > first.line for row in rows))
                break
            if len(rows) >= (200 if log else 8) or len(data) > _LONGEST:
                break
        if not reading.encoding and not self._encoding.startswith("utf"):
            self.remark(f"Read as {self._encoding}. If names look wrong: --encoding.")
        self._lay_out(rows, needs)
        self.reading = replace(reading, encoding=self._encoding)
        self._arriving = chain(head, chunks) if log else None
        if log:
            top = "".join(line + "\n" for line in lines[: self.first_line + 4])
            log.head = top.encode(self._encoding, "replace").decode("latin-1")

    def _first_rows(self, lines: list[str], needs: Sequence[str], final: bool) -> list[RawRow]:
        filled = [line[:2000] for line in lines if line.strip()]
        if filled and "\0" in filled[0]:
            raise ValueError(_NOT_A_TABLE)
        # The last lines are well below any title. Of a live table's, only the very last may be.
        count = 1 if self.is_live and len(filled) < 80 else 40
        self.separator = separator_of(filled[-count:], filled, needs)
        return self._top(Parser(self, self.separator).rows(lines, 1, final))

    def _chunks(self) -> Iterator[Chunk]:
        with self.path.open("rb") as file:
            while data := file.read(max(CHUNK, 2**8 * self.width)):
                yield Chunk(data)
        yield Chunk(b"")

    def _texts(self, chunks: Iterable[Chunk]) -> Iterator[tuple[str, Origin | None, bool]]:
        """The lines that each chunk completes, and whether their file ends with them."""
        rest = before = ""
        try:
            errors = "replace" if self.is_live else "strict"  # a stray byte must not end a watch
            decoder = codecs.getincrementaldecoder(self._encoding)(errors)
            for data, origin in chunks:
                if not (new := decoder.decode(data, final=not data)) and data:
                    continue
                # A chunk can end between the two characters of a Windows line end.
                text, before = rest + (new.removeprefix("\n") if before == "\r" else new), new[-1:]
                if "\r" in text:
                    text = text.replace("\r\n", "\n").replace("\r", "\n")
                end = text.rfind("\n") + 1 if data else len(text)
                if max(text.find("\n"), len(rest := text[end:])) > _LONGEST:
                    raise ValueError(f"a line is over {_LONGEST:,} characters, the limit.")
                if not data:
                    decoder.reset()
                # Joined files have a byte-order mark inside, and DOS ends a file with Ctrl-Z.
                yield text[:end].replace("\ufeff", "").replace("\x1a", ""), origin, not data
        except LookupError:
            raise ValueError(f"there is no text encoding named {self._encoding!r}.") from None
        except UnicodeError:
            raise ValueError(
                f"it is not all {self._encoding} text. Give its --encoding, such as cp1252."
            ) from None

    def blocks(self) -> Iterator[RawBlock]:
        return super().blocks() if self.is_live else _one_ahead(self._blocks())

    def _blocks(self) -> Iterator[RawBlock]:
        parser, line, skip, waiting = Parser(self, self.separator), 1, self.first_line - 1, ""
        for new, origin, final in self._texts(self._arriving or self._chunks()):
            *skipped, text = (waiting + new).split("\n", skip)
            line, skip = line + len(skipped), skip - len(skipped)
            block, count, waiting = parser.parse("" if skip else text, line, final)
            if block:
                yield block._replace(origin=origin)
            line += count
            if final:
                line, parser.headers.is_heading = 1, True


def _one_ahead(blocks: Iterator[RawBlock]) -> Iterator[RawBlock]:
    """Split the next block while this one is used. Arrow lets go of the interpreter meanwhile."""
    with ThreadPoolExecutor(1) as pool:
        fetch = partial(copy_context().run, lambda: next(blocks, None))
        coming = pool.submit(fetch)
        while block := coming.result():
            coming = pool.submit(fetch)
            yield block


def _encoding_of(head: bytes, fitted: str | None) -> str:
    """Unicode if the bytes are valid as that, or else the fit's encoding, or else a usual one.

    A header is too short for the library's own judgement, which takes "Temp °C" for Chinese. So it
    only chooses among the encodings that are likely, by which is valid.
    """
    is_wide = b"\0" in head  # as UTF-16 is, whose lines may end between two bytes
    end = len(head) // 2 * 2 if is_wide else max(head.rfind(b"\n"), head.rfind(b"\r")) + 1
    legacy = fitted if fitted and not fitted.startswith("utf") else None
    if (head := head[: end or None]).isascii() and not is_wide:
        return legacy or "utf_8"
    if not legacy and re.search(rb"([\xb0-\xd7][\xa1-\xfe]){2}", head):  # common Chinese characters
        legacy = "gb18030"
    elif not legacy and not re.search(rb"[\xc0-\xff]{3}", head):  # no Western word is all accents
        legacy = "cp1252"
    likely = ["utf_8", "utf_16", codecs.lookup(legacy or "utf_8").name]
    if not (match := from_bytes(head, steps=1, chunk_size=1, cp_isolation=likely).best()):
        raise ValueError(_NOT_A_TABLE)
    return match.encoding
