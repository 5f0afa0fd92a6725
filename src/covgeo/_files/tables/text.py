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

import chardet

from covgeo._files.logs import Chunk, Log, Origin
from covgeo._files.tables.outline import RawRow, first_data, separator_of
from covgeo._files.tables.parser import Parser
from covgeo._files.tables.reading import Reading
from covgeo._files.tables.sources import RawBlock, TableSource

CHUNK = 2**21  # bytes
_LONGEST = 2**24  # characters in a line
_LIKELY = "utf-8 utf-8-sig utf-16 cp1250 cp1251 cp1252 cp1257 gb18030 cp932 euc_kr"
_NOT_A_TABLE = (
    "it is not CSV, TSV, xlsx, Parquet or .npy. If it is text, give its --encoding, such as "
    "utf-16-le."
)
_OTHER_ENCODING = (
    "it is not {} text. Save it as UTF-8, or give its --encoding. Excel writes cp1252 for English "
    "and Western European languages, cp1250 for Central European ones, cp1251 for Cyrillic and "
    "gb18030 for Chinese."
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
        if not (reading.encoding or self._encoding.startswith("utf")):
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
            raise ValueError(_OTHER_ENCODING.format(self._encoding)) from None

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
    """Unicode if the bytes are, or else the fit's code page, or else the library's guess.

    A table has few words, and "m³/h" passes for Polish. So the guess counts only if it is Chinese,
    or reads as the Western code page does.
    """
    ended = re.split(rb"[\r\n]", head)[:-1] or [head]  # the last line may stop inside a character
    words = b"".join(line + b"\n" for line in ended if not line.isascii())
    found = chardet.detect(words, include_encodings=_LIKELY.split())
    guess = codecs.lookup(found["encoding"] or "ascii").name
    if words and guess.startswith("utf"):
        return guess
    if fitted and not fitted.lower().startswith("utf"):
        return fitted
    if not words or guess == "gb18030":
        return guess
    if words.decode(guess, "replace") == words.decode("cp1252", "ignore"):
        return "cp1252"
    raise ValueError(_NOT_A_TABLE if b"\0" in head else _OTHER_ENCODING.format("utf-8"))
