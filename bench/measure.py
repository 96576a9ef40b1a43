"""Running commands and servers, and taking their time and memory."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean


@dataclass
class Cost:
    seconds: float
    peak_mib: float = 0


def expect(holds: object, otherwise: str) -> None:
    if not holds:
        sys.exit(f"wrong answer: {otherwise}")


def timed(work: Callable[[], object]) -> Cost:
    started = time.perf_counter()
    work()
    return Cost(time.perf_counter() - started)


def output_of(*command: object) -> str:
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{' '.join(done.args[:20])} failed: {done.stderr}")
    return done.stdout


def run_for_output(*command: object) -> tuple[Cost, str]:
    """GNU time is in between because a child starts out with its parent's peak memory."""
    with tempfile.NamedTemporaryFile("r") as peak:
        started = time.perf_counter()
        output = output_of("time", "-f", "%M", "-o", peak.name, *command)
        return Cost(time.perf_counter() - started, int(peak.read()) / 1024), output


def run(*command: object) -> Cost:
    return run_for_output(*command)[0]


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def best(repeats: int, measure: Callable[[], Cost], output: Path | None = None) -> Cost:
    """The quickest of a few runs, each with no earlier output to overwrite or flush."""
    costs = []
    for _ in range(repeats):
        if output:
            remove(output)
        os.sync()
        costs.append(measure())
    return Cost(min(cost.seconds for cost in costs), max(cost.peak_mib for cost in costs))


def quickest(costs: Sequence[Cost]) -> Cost:
    return min(costs, key=lambda cost: cost.seconds)


def mean(costs: Sequence[Cost]) -> Cost:
    return Cost(fmean(cost.seconds for cost in costs), max(cost.peak_mib for cost in costs))


def percentile(values: Sequence[float], percent: int) -> float:
    return sorted(values)[len(values) * percent // 100]


def wait_until(what: str, holds: Callable[[], object], seconds: float = 120, every: float = 0.1) -> None:
    deadline = time.monotonic() + seconds
    while not holds():
        if time.monotonic() > deadline:
            sys.exit(f"gave up waiting for {what}")
        time.sleep(every)


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


def endpoint(address: str) -> tuple[str, int]:
    host, port = address.split(":")
    return host, int(port)


def peak_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


@dataclass
class Server:
    address: str
    pid: int

    def peak_mib(self) -> float:
        return peak_mib(self.pid)


@contextmanager
def server(command: Callable[[str], list[object]], address: str | None = None) -> Iterator[Server]:
    """Runs a server on a free loopback port. Its log is shown if anything fails."""
    address = address or free_address()
    words = [str(word) for word in command(address)]
    with tempfile.NamedTemporaryFile() as log, subprocess.Popen(words, stdout=log, stderr=log) as process:

        def listens() -> bool:
            if process.poll() is not None:
                sys.exit(f"{' '.join(words)} has ended")
            with socket.socket() as client:
                return client.connect_ex(endpoint(address)) == 0

        try:
            wait_until(address, listens)
            yield Server(address, process.pid)
        except BaseException:
            print(Path(log.name).read_text(errors="replace")[-2000:], file=sys.stderr)
            raise
        finally:
            process.kill()
