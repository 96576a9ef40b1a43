"""The main paths again, on tables of other shapes than the one that Lakewind was tuned on."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import report
from client import copy_out, curl, route
from context import Run
from dataset import START, TABLE, Dataset, Workload, iso
from measure import Cost, expect, free_address, quickest, remove, run
from object_store import BUCKET, minio
from paths import FORMATS
from peer import DuckDB, micros, quoted

# Each column of the report, with the job of DuckDB's that it is held against.
PEERS = {
    "File to lake": "ingest",
    "Parquet, uncompacted": "parquet",
    "Parquet": "parquet",
    "Arrow": "arrow",
    "CSV": "csv",
    "JSON Lines": "jsonl",
    "Parquet, HTTP": "parquet",
    "Arrow, HTTP": "arrow",
    "CSV, HTTP": "csv",
    "JSON Lines, HTTP": "jsonl",
    "CSV, psql": "csv",
    "File to MinIO": "ingest",
    "Parquet from MinIO": "parquet",
}
TITLES = dict(zip(FORMATS, ("Parquet", "Arrow", "CSV", "JSON Lines"), strict=True))
HEADER = ("Shape", "Changes", *PEERS, "Memory")
DAYS = 4

# A column is its type, and SQL for its value from a random number.
Columns = dict[str, tuple[str, str]]
KINDS = (
    ("BIGINT", "{n} % 1000000"),
    ("VARCHAR", "['new', 'open', 'held', 'closed'][1 + ({n} % 4)::INT]"),
    ("DOUBLE", "({n} % 100000 * 2 + 1) / 200"),
    ("VARCHAR", "'user' || {n} % 1000000 || '@example.com'"),
    ("BOOLEAN", "{n} % 2 = 0"),
)
PROSE = "array_to_string([hex(hash(hash({n}, word) % 2000))[:6] for word in range(430)], ' ')"


def mixed(count: int) -> Columns:
    return {f"c{index}": KINDS[index % len(KINDS)] for index in range(count)}


@dataclass(frozen=True)
class Shape:
    name: str
    changes: int
    values: Columns = field(default_factory=lambda: mixed(9))
    # Made from the row's number.
    key: Columns = field(default_factory=lambda: {"id": ("BIGINT", "{n}")})
    # The number of the row that `change` hits, from a random `n`.
    row: str = "n % (changes // 5)"
    delete_percent: int = 4

    def option(self) -> str:
        return self.name.lower().replace(" ", "-")

    def is_tiny(self) -> bool:
        return self.changes < 1000


SHAPES = (
    Shape("100 rows", 500),
    Shape("3 columns", 20_000_000, mixed(2)),
    Shape("200 columns", 200_000, mixed(199)),
    Shape("UUID key", 2_000_000, key={"id": ("VARCHAR", "md5({n}::TEXT)::UUID::TEXT")}),
    Shape(
        "composite key", 2_000_000, key={"shop": ("VARCHAR", "'shop-' || {n} % 300"), "id": ("BIGINT", "{n} // 300")}
    ),
    Shape("texts of 3 kB", 100_000, mixed(2) | {"body": ("VARCHAR", PROSE)}),
    Shape("one hot key", 2_000_000, row="if(n % 10 = 0, n // 10 % (changes // 5), 1)"),
    Shape("insert-only", 2_000_000, row="change", delete_percent=0),
    Shape("delete-heavy", 2_000_000, delete_percent=45),
)


def generate(duckdb: DuckDB, shape: Shape, workload: Workload, messages: Path) -> None:
    def struct(columns: Columns, of_key: bool) -> str:
        def number(name: str) -> str:
            return "row" if of_key else f"hash(change, {workload.seed}, '{name}')"

        return ", ".join(f"{name}: ({sql.format(n=number(name))})::{kind}" for name, (kind, sql) in columns.items())

    key = struct(shape.key, of_key=True)
    duckdb.rows("SET preserve_insertion_order = true")
    duckdb.rows(f"""COPY (
        WITH numbered AS (
            SELECT change, {shape.changes} AS changes, hash(change, {workload.seed}) AS n, {shape.row} AS row,
                hash(n) % 100 < {shape.delete_percent} AS is_delete,
                {micros(START)} + change * {workload.days * 86_400_000_000 // shape.changes} AS time
            FROM range({shape.changes}) t(change))
        SELECT if(is_delete, {{{key}}}, NULL) AS before,
            if(is_delete, NULL, {{{key}, {struct(shape.values, of_key=False)}}}) AS after,
            {{connector: 'postgresql', name: 'erp', ts_ms: time // 1000, ts_us: time, db: 'erp', schema: 'shop',
                'table': 'orders', lsn: 1000 + 200 * change}} AS source,
            if(is_delete, 'd', 'u') AS op, time // 1000 + 50 AS ts_ms
        FROM numbered
    ) TO {quoted(messages)} (FORMAT json)""")
    duckdb.rows("SET preserve_insertion_order = false")


@contextmanager
def generated(bench: Run, shape: Shape) -> Iterator[tuple[Dataset, Path]]:
    """An empty lake, and the file of the shape's messages."""
    workload = Workload(shape.changes, shape.changes // 5, DAYS, bench.workload.seed)
    with bench.dataset(workload) as data:
        columns = {name: kind for name, (kind, _) in (shape.key | shape.values).items()}
        data.duckdb, messages = DuckDB(data.folder, columns, (*shape.key,)), data.folder / "messages.jsonl"
        generate(data.duckdb, shape, workload, messages)
        yield data, messages


@dataclass
class Trial:
    bench: Run
    data: Dataset
    ours: dict[str, Cost] = field(default_factory=dict)
    peers: dict[str, Cost] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.when = self.data.workload.moments(DAYS)[-1]

    def output(self, name: str) -> Path:
        # `.arrow` would be the file format, where HTTP and DuckDB write a stream.
        return self.data.folder / f"output.{'arrows' if name == 'arrow' else name}"

    def time(self, title: str, write: Callable[[Path], Cost]) -> None:
        name = PEERS[title]
        output = self.output(name)
        self.ours[title] = self.bench.best(partial(write, output), output)
        if name in FORMATS[:2]:
            self.data.check(self.when, output)
        else:
            lines = output.read_bytes().count(b"\n") - (name == "csv")
            expect(lines == self.rows, f"{title} has {lines} rows, not {self.rows}")

    def duckdb(self, messages: Path) -> None:
        duckdb = self.data.duckdb
        self.peers["ingest"] = self.bench.best_call(partial(duckdb.ingest, messages))
        queries = duckdb.snapshot_queries(self.when)
        self.rows = duckdb.fingerprint(queries[0])[0]
        for name in FORMATS:
            output = self.output(name)
            costs = [self.bench.best_call(partial(duckdb.write, query, output, name), output) for query in queries]
            self.peers[name] = quickest(costs)
            # The format does not change which query is the best.
            queries = [queries[costs.index(self.peers[name])]]

    def ingest(self, messages: Path, lake: object = None) -> Cost:
        key = f"--key={','.join(self.data.duckdb.key)}"
        return self.data.lakewind("ingest", "--format=debezium", key, messages, lake=lake)

    def command_line(self, messages: Path) -> None:
        self.ours["File to lake"] = self.bench.best(partial(self.ingest, messages), self.data.lake)
        self.time("Parquet, uncompacted", partial(self.data.snapshot, self.when))
        self.data.lakewind("compact")
        for title in TITLES.values():
            self.time(title, partial(self.data.snapshot, self.when))

    def server(self) -> None:
        port = free_address()
        self.data.configure(f"pg_listen = '{port}'")
        with self.data.serve("--roles=api") as api:
            for name, title in TITLES.items():
                self.time(
                    f"{title}, HTTP", partial(curl, api.address, route("snapshot", at=iso(self.when), format=name))
                )
            self.time("CSV, psql", partial(copy_out, port, f"SELECT * FROM snapshot('{TABLE}', '{iso(self.when)}')"))

    def object_store(self, messages: Path) -> None:
        lakes = [f"s3://{BUCKET}/{number}" for number in range(self.bench.repeats)]
        with minio(self.bench):
            self.ours["File to MinIO"] = quickest([self.ingest(messages, lake) for lake in lakes])
            self.data.lakewind("compact", lake=lakes[0])
            self.time("Parquet from MinIO", partial(self.data.snapshot, self.when, lake=lakes[0]))


def measure(bench: Run, shape: Shape) -> None:
    with generated(bench, shape) as (data, messages):
        trial = Trial(bench, data)
        trial.duckdb(messages)
        trial.command_line(messages)
        trial.object_store(messages)
        remove(messages)
        trial.server()
    pairs = [(trial.ours[title], trial.peers[job]) for title, job in PEERS.items()]
    print(f"  {shape.name}:", *(f"{ours.seconds:.3f}/{peer.seconds:.3f}" for ours, peer in pairs), file=sys.stderr)
    # Starting a process is most of a tiny command's time, so the peer must start too.
    start = bench.best(partial(run, sys.executable, "-c", "import duckdb")).seconds if shape.is_tiny() else 0
    ratios = (f"{(start or peer.seconds) / ours.seconds:.1f}" for ours, peer in pairs)
    report.row(shape.name, f"{shape.changes:,}", *ratios, report.mebibytes(max(ours.peak_mib for ours, _ in pairs)))
