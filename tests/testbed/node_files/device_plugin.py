"""Offers the cards named on the command line as `nvidia.com/gpu`. Runs on a node, under Debian's Python.

It exits when the kubelet restarts; runit starts it again, and so it registers again. Every field that it
needs of the kubelet's device plugin API (v1beta1) is a string or a message, so it needs no generated code.
"""

import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

DIRECTORY = Path("/var/lib/kubelet/device-plugins")
SOCKET = DIRECTORY / "emulated-gpu.sock"
KUBELET_SOCKET = DIRECTORY / "kubelet.sock"
LENGTH_DELIMITED = 2


def field(number: int, value: bytes) -> bytes:
    encoded = bytearray([number << 3 | LENGTH_DELIMITED])
    length = len(value)
    while length >= 0x80:
        encoded.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*encoded, length]) + value


def repeated_values(message: bytes) -> Iterator[bytes]:
    """The values of a message whose only field is a repeated one."""
    remaining = iter(message)
    for _tag in remaining:
        length = 0
        for position, byte in enumerate(remaining):
            length |= (byte & 0x7F) << 7 * position
            if byte < 0x80:
                break
        yield bytes(next(remaining) for _ in range(length))


def allocate(request: bytes, _context: grpc.ServicerContext) -> bytes:
    response = b""
    for container in repeated_values(request):
        variable = field(1, b"NVIDIA_VISIBLE_DEVICES") + field(2, b",".join(repeated_values(container)))
        response += field(1, field(1, variable))
    return response


def main(uuids: list[str]) -> None:
    kubelet_gone = threading.Event()

    def list_and_watch(_request: bytes, context: grpc.ServicerContext) -> Iterator[bytes]:
        context.add_callback(kubelet_gone.set)
        yield b"".join(field(1, field(1, uuid.encode()) + field(2, b"Healthy")) for uuid in uuids)
        kubelet_gone.wait()

    methods = {
        "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(lambda _request, _context: b""),
        "ListAndWatch": grpc.unary_stream_rpc_method_handler(list_and_watch),
        "Allocate": grpc.unary_unary_rpc_method_handler(allocate),
    }
    quick_retries = [("grpc.initial_reconnect_backoff_ms", 200), ("grpc.max_reconnect_backoff_ms", 200)]
    with grpc.insecure_channel(f"unix:{KUBELET_SOCKET}", quick_retries) as kubelet:
        # A starting kubelet empties the directory before it listens.
        grpc.channel_ready_future(kubelet).result()
        server = grpc.server(ThreadPoolExecutor(4))
        server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)]
        )
        server.add_insecure_port(f"unix:{SOCKET}")
        server.start()
        registration = field(1, b"v1beta1") + field(2, SOCKET.name.encode()) + field(3, b"nvidia.com/gpu")
        kubelet.unary_unary("/v1beta1.Registration/Register")(registration, timeout=30)

    while SOCKET.exists() and not kubelet_gone.wait(timeout=1):
        pass
    kubelet_gone.set()
    server.stop(grace=None).wait()


if __name__ == "__main__":
    main(sys.argv[1:])
