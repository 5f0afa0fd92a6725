"""Small files as instruments and MATLAB write them, laid out by their formats' specifications."""

import struct
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse


def write_edf(path, channels, rate, notes=None, began=None, units=None, encoding="utf-8"):
    """EDF or BDF in records of a second. `channels` maps names to whole numbers of microvolts.

    `notes` are (onset, duration, text) and `began` the start of each record, both by the clock.
    """
    bdf, seconds = Path(path).suffix == ".bdf", len(next(iter(channels.values()))) // rate
    width, top = (3, 2**23) if bdf else (2, 2**15)
    blocks = {
        name: np.asarray(x, "<i4")
        .view("u1")
        .reshape(seconds, -1, 4)[..., :width]
        .reshape(seconds, -1)
        for name, x in channels.items()
    }
    kind = "24BIT" * bdf
    if notes is not None:
        family = "BDF" if bdf else "EDF"
        kind = f"{family}+{'C' if began is None else 'D'}"
        began = np.arange(seconds) if began is None else began
        texts = [f"+{time:g}\x14\x14\0" for time in began]
        for onset, duration, text in notes:
            record = max(0, np.searchsorted(began, onset, "right") - 1)
            texts[record] += f"+{onset:g}\x15{duration:g}\x14{text}\x14\0"
        packed = b"".join(text.encode(encoding).ljust(120, b"\0") for text in texts)
        blocks[f"{family} Annotations"] = np.frombuffer(packed, "u1").reshape(seconds, -1)
    n, sizes = len(blocks), [block.shape[1] // width for block in blocks.values()]
    fields = [(["X X X X"], 80), (["Startdate X X X X"], 80), (["01.01.20", "00.00.00"], 8)]
    fields += [([256 * (n + 1)], 8), ([kind], 44), ([seconds, 1], 8), ([n], 4), (blocks, 16)]
    fields += [([""] * n, 80), ([(units or {}).get(name, "uV") for name in blocks], 8)]
    fields += [([-top] * n + [top - 1] * n, 8)] * 2 + [([""] * n, 80), (sizes, 8), ([""] * n, 32)]
    header = "".join(str(value).ljust(size) for values, size in fields for value in values)
    start = b"\xffBIOSEMI" if bdf else b"0       "
    Path(path).write_bytes(start + header.encode() + np.hstack([*blocks.values()]).tobytes())


def write_gdf(path, channels, rate, events):
    """GDF 1.25, with `events` as (sample, code)."""
    n, samples = len(channels), np.array([*channels.values()], "<i2")
    seconds = samples.shape[1] // rate
    header = b"GDF 1.25" + b"X X".ljust(80) + b" " * 80 + b"2020010100000000"
    header += struct.pack("<q44xq3I", 256 * (n + 1), seconds, 1, 1, n)
    header += b"".join(name.encode().ljust(16) for name in channels) + b" " * 80 * n
    header += b"uV      " * n + np.repeat([-32768, 32767], n).astype("<f8").tobytes()
    header += np.repeat([-32768, 32767], n).astype("<i8").tobytes() + b" " * 80 * n
    header += np.repeat([rate, 3], n).astype("<u4").tobytes() + b" " * 32 * n
    places, codes = np.transpose(events)
    table = b"\1" + rate.to_bytes(3, "little") + struct.pack("<I", len(events))
    table += (places + 1).astype("<u4").tobytes() + codes.astype("<u2").tobytes()
    Path(path).write_bytes(
        header + samples.reshape(n, seconds, -1).swapaxes(0, 1).tobytes() + table
    )


def write_xdf(path, *streams):
    """Each stream is (name, type, nominal rate, {channel: type}, stamps, rows, clock offset)."""

    def chunk(tag, content):
        return struct.pack("<BIH", 4, len(content) + 2, tag) + content

    content = b"XDF:" + chunk(1, b"<info><version>1.0</version></info>")
    for number, (name, kind, rate, channels, stamps, rows, offset) in enumerate(streams, 1):
        words, stream = isinstance(rows[0], str), struct.pack("<I", number)
        described = "".join(
            f"<channel><label>{label}</label><type>{each}</type></channel>"
            for label, each in channels.items()
        )
        header = (
            f"<info><name>{name}</name><type>{kind}</type><nominal_srate>{rate}</nominal_srate>"
            f"<channel_count>{len(channels)}</channel_count><desc><channels>{described}</channels>"
            f"</desc><channel_format>{'string' if words else 'float32'}</channel_format></info>"
        )
        samples = b"".join(
            struct.pack("<Bd", 8, stamp - offset)
            + (bytes([1, len(row)]) + row.encode() if words else np.array(row, "<f4").tobytes())
            for stamp, row in zip(stamps, rows, strict=True)
        )
        content += chunk(2, stream + header.encode())
        content += chunk(3, stream + struct.pack("<BI", 4, len(rows)) + samples)
        for stamp in np.linspace(stamps[0], stamps[-1], 5):
            content += chunk(4, stream + struct.pack("<2d", stamp - offset, offset))
    Path(path).write_bytes(content)


def matlab_object(name, kind):
    """An element of a version 5 file that holds a `string`, `datetime` or the like."""

    def element(code, content):
        return struct.pack("<2I", code, len(content)) + content + bytes(-len(content) % 8)

    def matrix(array_class, *parts):
        return element(14, element(6, struct.pack("<2I", array_class, 0)) + b"".join(parts))

    numbers = element(6, struct.pack("<6I", 0xDD000000, 2, 1, 1, 1, 1))
    handle = matrix(13, element(5, struct.pack("<2i", 6, 1)), element(1, b""), numbers)
    return matrix(17, *(element(1, text.encode()) for text in (name, "MCOS", kind)), handle)


class Object(str):
    """For `save_v73`: a MATLAB object of this class."""


def save_v73(path, variables):
    """As MATLAB's `save -v7.3` lays out HDF5: axes reversed, with each variable's class."""
    h5py = pytest.importorskip("h5py")
    pytest.importorskip("pymatreader")

    def references(group, name, cells):
        store = group.file.require_group("#refs#")
        cells = np.atleast_2d(cells).T
        found = [[put(store, str(len(store)), cell).ref for cell in row] for row in cells]
        return group.create_dataset(name, data=found, dtype=h5py.ref_dtype)

    def put(group, name, value):
        if isinstance(value, list):
            value = np.fromiter(value, object)
        if isinstance(value, dict):
            node, kind = group.create_group(name), "struct"
            for field, inner in value.items():
                put(node, field, inner)
        elif sparse.issparse(value):
            node, kind = group.create_group(name), "double"
            node.update(data=value.data, ir=value.indices, jc=value.indptr)
            node.attrs["MATLAB_sparse"] = value.shape[0]
        elif isinstance(value, Object):
            handle = np.uint32([[0xDD000000, 2, 1, 1, 1, 1]])
            node, kind = group.create_dataset(name, data=handle), str(value)
        elif not np.size(value) or (isinstance(value, str) and not value):
            node = group.create_dataset(name, data=np.uint64([0, 0]))
            node.attrs["MATLAB_empty"], kind = 1, "char" if isinstance(value, str) else "double"
        elif isinstance(value, str):
            codes = np.uint16([[ord(c)] for c in value])
            node, kind = group.create_dataset(name, data=codes), "char"
        elif np.asarray(value).dtype.names:
            node, kind = group.create_group(name), "struct"
            for field in value.dtype.names:
                references(node, field, value[field])
        elif np.asarray(value).dtype == object:
            node, kind = references(group, name, value), "cell"
        else:
            node, kind = group.create_dataset(name, data=np.atleast_2d(value).T), "double"
        node.attrs["MATLAB_class"] = np.bytes_(kind)
        return node

    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            put(file, name, value)
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
