"""loud_agent.py MIB [gzip]: stands in for `gpuform-agent stdio`, and greets with that many MiB.

It speaks just enough HTTP/2 for one answer, and keeps to the controller's flow control.
"""

import sys
import zlib

DATA, HEADERS, RESET, SETTINGS, PING, WINDOW = 0, 1, 3, 4, 6, 8
ACK, END_STREAM, END_HEADERS, INITIAL_WINDOW = 1, 1, 4, 4
STREAM, LARGEST_FRAME, MIB = 1, 16384, 1 << 20
source, sink = sys.stdin.buffer, sys.stdout.buffer
# What may still be sent on the connection, and on the call.
room = {0: 65535, STREAM: 65535}
initial_window = 65535


def send(kind, flags, stream, body=b""):
    sink.write(len(body).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + body)
    sink.flush()


def send_headers(flags, *pairs):
    texts = [b"\0%c%s%c%s" % (len(name), name, len(value), value) for name, value in pairs]
    send(HEADERS, END_HEADERS | flags, STREAM, b"".join(texts))


def receive():
    global initial_window
    head = source.read(9)
    if not head or head[3] == RESET:
        sys.exit()
    kind, flags, stream = head[3], head[4], int.from_bytes(head[5:])
    body = source.read(int.from_bytes(head[:3]))
    if kind == WINDOW:
        room[stream] += int.from_bytes(body)
    if kind == SETTINGS:
        for setting in (body[at : at + 6] for at in range(0, len(body), 6)):
            if int.from_bytes(setting[:2]) == INITIAL_WINDOW:
                room[STREAM] += int.from_bytes(setting[2:]) - initial_window
                initial_window = int.from_bytes(setting[2:])
    if kind in (SETTINGS, PING) and not flags & ACK:
        send(kind, ACK, 0, body if kind == PING else b"")
    return kind


def send_data(data):
    data = memoryview(data)
    while data:
        while (size := min(len(data), LARGEST_FRAME, *room.values())) <= 0:
            receive()
        send(DATA, 0, STREAM, data[:size])
        data = data[size:]
        for stream in room:
            room[stream] -= size


def main(mib, encoding="identity"):
    pieces = [bytes(MIB)] * int(mib)
    if encoding == "gzip":
        packer = zlib.compressobj(1, wbits=31)
        pieces = [*map(packer.compress, pieces), packer.flush()]
    sink.write(b"gpuform-agent stdio 1\n")
    send(SETTINGS, 0, 0)
    source.read(len("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"))
    while receive() != DATA:
        pass
    kind = (b"content-type", b"application/grpc")
    send_headers(0, (b":status", b"200"), kind, (b"grpc-encoding", encoding.encode()))
    send_data(bytes([encoding == "gzip"]) + sum(map(len, pieces)).to_bytes(4))
    for piece in pieces:
        send_data(piece)
    send_headers(END_STREAM, (b"grpc-status", b"0"))
    while True:
        receive()


if __name__ == "__main__":
    main(*sys.argv[1:])
