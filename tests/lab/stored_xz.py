"""Writes an .xz file without compressing, which xz has no option for. It unpacks as fast as a copy.

The names are those of "The .xz File Format".
"""

import zlib

# With no integrity check: gpuform checks each archive's SHA-256.
STREAM_FLAGS = b"\0\0"
# 12 bytes long with its CRC; one filter, LZMA2, with a dictionary of 64 KiB.
BLOCK_HEADER = b"\x02\x00\x21\x01\x08\0\0\0"
CHUNK_SIZE = 1 << 16
UNCOMPRESSED_CHUNK, END_OF_CHUNKS = b"\x01", b"\0"


def crc(data):
    return zlib.crc32(data).to_bytes(4, "little")


def padded(data):
    return data + bytes(-len(data) % 4)


def multibyte_integer(number):
    if number < 0x80:
        return bytes([number])
    return bytes([number & 0x7F | 0x80]) + multibyte_integer(number >> 7)


def stored_xz(data):
    pieces = [BLOCK_HEADER, crc(BLOCK_HEADER)]
    for start in range(0, len(data), CHUNK_SIZE):
        chunk = data[start : start + CHUNK_SIZE]
        pieces += [UNCOMPRESSED_CHUNK, (len(chunk) - 1).to_bytes(2, "big"), chunk]
    block = b"".join([*pieces, END_OF_CHUNKS])

    index = padded(b"\0\x01" + multibyte_integer(len(block)) + multibyte_integer(len(data)))
    header = b"\xfd7zXZ\0" + STREAM_FLAGS + crc(STREAM_FLAGS)
    footer = (len(index) // 4).to_bytes(4, "little") + STREAM_FLAGS
    return b"".join([header, padded(block), index, crc(index), crc(footer), footer, b"YZ"])
