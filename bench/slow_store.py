"""A snapshot from MinIO, behind a proxy that delays each request as a distant store would."""

import socket
import socketserver
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from pyarrow import fs  # type: ignore[import-untyped]

import report
from context import Run
from measure import Cost, endpoint, free_address, mean
from object_store import BUCKET, minio

DELAY = 0.030


def relay(source: socket.socket, target: socket.socket, before_each: Callable[[], None]) -> None:
    buffer = memoryview(bytearray(1 << 20))
    with suppress(OSError):
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while size := source.recv_into(buffer):
            before_each()
            target.sendall(buffer[:size])
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)


class Proxy(socketserver.ThreadingTCPServer):
    daemon_threads = True
    # The default of 5 would make a burst of connections wait a second for a retry.
    request_queue_size = 1024

    def __init__(self, address: str, store: str) -> None:
        super().__init__(endpoint(address), Connection)
        self.store = endpoint(store)
        self.delay = 0.0
        self.requests = 0


class Connection(socketserver.BaseRequestHandler):
    server: Proxy

    def handle(self) -> None:
        answered = threading.Event()
        answered.set()

        def delay() -> None:
            # In HTTP/1.1, what a client sends after an answer begins the next request.
            if answered.is_set():
                answered.clear()
                self.server.requests += 1
                time.sleep(self.server.delay)

        with socket.create_connection(self.server.store) as store:
            answers = threading.Thread(target=relay, args=(store, self.request, answered.set), daemon=True)
            answers.start()
            relay(self.request, store, delay)
            answers.join()


@contextmanager
def proxied_minio(bench: Run) -> Iterator[tuple[Proxy, fs.S3FileSystem]]:
    address = free_address()
    with minio(bench, reached_at=address) as store, Proxy(address, store.address) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield proxy, store.files
        finally:
            proxy.shutdown()


def snapshot(bench: Run) -> None:
    data, output = bench.shared(), bench.scratch / "output.parquet"
    costs: dict[float, list[Cost]] = {0: [], DELAY: []}
    moments = data.workload.moments(bench.moments or 3)
    with proxied_minio(bench) as (proxy, store):
        for file in (path for path in data.lake.rglob("*") if path.is_file()):
            fs.copy_files(str(file), f"{BUCKET}/lake/{file.relative_to(data.lake)}", destination_filesystem=store)
        for when in moments:
            for proxy.delay, found in costs.items():
                found.append(bench.best(partial(data.snapshot, when, output, f"s3://{BUCKET}/lake"), output))
                data.check(when, output)
    requests = proxy.requests / (len(costs) * len(moments) * bench.repeats)
    slow, fast = mean(costs[DELAY]), mean(costs[0])
    name = f"a snapshot with {DELAY * 1000:.0f} ms added to each of its {requests:.0f} store requests"
    report.timing(name, slow, "with none added", fast, f"{slow.seconds - fast.seconds:.2f} s slower")
