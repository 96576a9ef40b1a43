"""Lakewind's HTTP interface and PostgreSQL port, as a program would call them."""

import http.client
import json
import shutil
import sys
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from dataset import TABLE
from measure import Cost, endpoint, run


def route(kind: str, **parameters: str) -> str:
    return f"/v1/tables/{TABLE}/{kind}?{urlencode(parameters)}"


def curl(address: str, path: str, output: Path, *options: str) -> Cost:
    """For large answers, which Python would slow down. curl's memory is of no interest."""
    return Cost(run("curl", "-sSf", "--noproxy", "*", "-o", output, *options, f"http://{address}{path}").seconds)


def copy_out(port: str, query: str, output: Path) -> Cost:
    """As CSV, through the PostgreSQL port."""
    copy = f"COPY ({query}) TO STDOUT (FORMAT csv, HEADER)"
    return Cost(run("psql", f"postgresql://{port}/lakewind", "-Xq", "-o", output, "-c", copy).seconds)


class Client:
    """One kept-alive connection."""

    def __init__(self, address: str) -> None:
        self.connection = http.client.HTTPConnection(*endpoint(address), timeout=120)

    def open(self, path: str, body: object = None, accept: str = "*/*") -> http.client.HTTPResponse:
        method, content = ("POST", json.dumps(body).encode()) if body else ("GET", None)
        self.connection.request(method, path, content, {"Accept": accept, "Content-Type": "application/json"})
        response = self.connection.getresponse()
        if response.status != 200:
            sys.exit(f"{path} failed: {response.read().decode()}")
        return response

    def rows(self, path: str, body: object = None) -> list[tuple[Any, ...]]:
        return [tuple(json.loads(line).values()) for line in self.open(path, body).read().splitlines()]

    def download(self, path: str, output: Path) -> None:
        with output.open("wb") as file:
            shutil.copyfileobj(self.open(path), file, 1 << 20)
