"""Reads of the large lake: one key, slices, SQL, downloads, exports and masks."""

import random
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial
from secrets import token_hex
from time import perf_counter
from typing import Any

import psycopg

import report
from client import Client, copy_out, curl, route
from context import Run
from dataset import START, TABLE, Dataset, iso
from measure import Cost, expect, free_address, mean, percentile, quickest, run
from peer import COLUMNS, NAMES

BEST_QUERY = "DuckDB's best query"
MINUTE, HOUR, DAY = timedelta(minutes=1), timedelta(hours=1), timedelta(days=1)
WARM_UP = 10
AGGREGATE = "SELECT region, status, count(*), sum(quantity), max(weight) FROM {rows} GROUP BY 1, 2 ORDER BY 1, 2"
# The hash is the costliest mask, so it gets the longest column. Hiding a column would only save work.
MASKS = {"email": "hash", "note": "redact", "sku": "last4"}
ROW_FILTER = "quantity > 1"

Rows = list[tuple[Any, ...]]
Lookup = Callable[[int, datetime], Rows]


def moments(bench: Run, since: datetime = START) -> list[datetime]:
    return bench.workload.moments(bench.moments or 3, since)


def one_key(bench: Run) -> None:
    data, chance = bench.shared(), random.Random(bench.workload.seed)
    history = data.workload.end - START
    questions = [
        (chance.randrange(data.workload.keys), START + history * chance.random())
        for _ in range(WARM_UP + bench.lookups)
    ]
    expected: dict[tuple[int, datetime], Rows] = {}

    def ask(lookup: Lookup) -> list[float]:
        """No question is asked twice, so a cache of answers would gain nothing."""
        seconds = []
        for question in questions:
            started = perf_counter()
            rows = lookup(*question)
            seconds.append(perf_counter() - started)
            expect(expected.setdefault(question, rows) == rows, f"{question} gave {rows}, not {expected[question]}")
        return seconds[WARM_UP:]

    def duckdb(changes: str) -> Cost:
        def lookup(choice: int, key: int, when: datetime) -> Rows:
            return data.duckdb.rows(data.duckdb.key_queries(changes, key, when)[choice])

        choices = range(len(data.duckdb.key_queries(changes, *questions[0])))
        return Cost(min(percentile(ask(partial(lookup, choice)), 50) for choice in choices))

    peers = {BEST_QUERY: duckdb(data.duckdb.changes), "DuckDB on a copy sorted by key": duckdb(data.duckdb.by_key())}
    port = free_address()
    data.configure(f"pg_listen = '{port}'")
    with data.serve("--roles=api") as api, psycopg.connect(f"postgresql://{port}/lakewind", autocommit=True) as sql:
        client = Client(api.address)
        query = f"SELECT * FROM snapshot('{TABLE}', %s) WHERE id = %s"
        ways: dict[str, Lookup] = {
            "HTTP": lambda key, when: client.rows(route("snapshot", at=iso(when), where=f"id={key}")),
            "the PostgreSQL port": lambda key, when: sql.execute(query, (iso(when), key)).fetchall(),
        }
        for way, lookup in ways.items():
            seconds = ask(lookup)
            name = f"one key as of a time, by {way}, median (p95 {report.duration(percentile(seconds, 95))})"
            for peer_name, peer in peers.items():
                report.against_peer(name, Cost(percentile(seconds, 50), api.peak_mib()), peer_name, peer)


def slice_costs(bench: Run, data: Dataset, client: Client, length: timedelta, net: bool) -> tuple[Cost, Cost]:
    """Ours and DuckDB's, both to an Arrow file."""
    output, duckdb = bench.scratch / "slice.arrows", data.duckdb
    columns = f"_op::VARCHAR, {NAMES}, " + (
        ", ".join(f"_before.{name}" for name in COLUMNS) if net else "epoch_us(_ts)"
    )
    ours, peers = [], []
    for end in moments(bench, START + DAY):
        start = end - length
        queries = duckdb.net_queries(start, end) if net else duckdb.slice_queries(start, end)
        path = route("changes", **{"from": iso(start)}, to=iso(end), format="arrow", **({"net": "true"} if net else {}))
        peers.append(quickest([bench.best_call(partial(duckdb.write, q, output, "arrow"), output) for q in queries]))
        expected = duckdb.fingerprint(duckdb.read(output), columns)
        ours.append(bench.best_call(partial(client.download, path, output), output))
        found = duckdb.fingerprint(duckdb.read(output), columns)
        expect(found == expected, f"{path} has {found}, and DuckDB's {expected}")
    return mean(ours), mean(peers)


def slices(bench: Run) -> None:
    data, costs = bench.shared(), {}
    with data.serve("--roles=api") as api:
        for name, length in {"one-minute": MINUTE, "one-hour": HOUR, "one-day": DAY}.items():
            costs[name], peer = slice_costs(bench, data, Client(api.address), length, net=False)
            report.against_peer(f"a {name} slice", costs[name], BEST_QUERY, peer)
    for name in ("one-hour", "one-day"):
        report.against_itself("a one-minute slice", costs["one-minute"], f"a {name} slice", costs[name])


def net_slices(bench: Run) -> None:
    data = bench.shared()
    with data.serve("--roles=api") as api:
        for name, length in {"one-hour": HOUR, "one-day": DAY}.items():
            ours, peer = slice_costs(bench, data, Client(api.address), length, net=True)
            report.against_peer(f"a {name} net slice", ours, BEST_QUERY, peer)


def aggregate(bench: Run) -> None:
    data, ours, peers = bench.shared(), [], []
    with data.serve("--roles=api") as api:
        for when in moments(bench):
            snapshots = data.duckdb.narrow_snapshot_queries(when, ["region", "status", "quantity", "weight"])
            queries = [partial(data.duckdb.rows, AGGREGATE.format(rows=f"({rows})")) for rows in snapshots]
            body = {"sql": AGGREGATE.format(rows=f"snapshot('{TABLE}', '{iso(when)}')")}
            ask = partial(Client(api.address).rows, "/v1/sql", body)
            ours.append(bench.best_call(ask))
            found = ask()
            expect(all(query() == found for query in queries), f"{body} gave {found}")
            peers.append(quickest([bench.best_call(query) for query in queries]))
        cost = Cost(mean(ours).seconds, api.peak_mib())
    report.against_peer("an aggregate over a snapshot, in SQL", cost, BEST_QUERY, mean(peers))


def all_rows_in_sql(bench: Run) -> None:
    data, port, when = bench.shared(), free_address(), moments(bench)[-1]
    query, output = f"SELECT * FROM snapshot('{TABLE}', '{iso(when)}')", bench.scratch / "rows.csv"
    writers = [partial(data.duckdb.write, own, output, "csv") for own in data.duckdb.snapshot_queries(when)]
    peer = quickest([bench.best_call(write, output) for write in writers])
    lines = output.read_bytes().count(b"\n")
    data.configure(f"pg_listen = '{port}'")
    psql = ["psql", f"postgresql://{port}/lakewind", "-X", "--csv", "-o", output, "-c", query]
    with data.serve("--roles=api"):
        ways: dict[str, Callable[[], Cost]] = {
            "`lakewind sql`": partial(data.lakewind, "sql", query, "-o", output),
            "psql's `COPY`": partial(copy_out, port, query, output),
            "psql's `--csv`": partial(run, *psql),
        }
        for way, write in ways.items():
            cost = Cost(bench.best(write, output).seconds)
            expect(output.read_bytes().count(b"\n") == lines, f"{way} gave other rows than DuckDB")
            report.against_peer(f"a snapshot in SQL to CSV, by {way}", cost, BEST_QUERY, peer)


def over_http(bench: Run) -> None:
    data, downloads, commands = bench.shared(), [], []
    downloaded, written = bench.scratch / "downloaded.arrows", bench.scratch / "written.arrows"
    with data.serve("--roles=api") as api:
        for when in moments(bench):
            path = route("snapshot", at=iso(when), format="arrow")
            downloads.append(bench.best(partial(curl, api.address, path, downloaded), downloaded))
            commands.append(bench.best(partial(data.snapshot, when, written), written))
            data.check(when, downloaded, written)
        cost = Cost(mean(downloads).seconds, api.peak_mib())
    report.against_itself("a snapshot over HTTP, as Arrow", cost, "the command line", mean(commands))


def export(bench: Run) -> None:
    data, exports, snapshots = bench.shared(), [], []
    folder, written = bench.scratch / "export", bench.scratch / "written.parquet"
    for when in moments(bench):
        command = partial(data.lakewind, "export", TABLE, "--at", iso(when), "--to", folder / "{table}")
        exports.append(bench.best(command, folder))
        snapshots.append(bench.best(partial(data.snapshot, when, written), written))
        data.check(when, folder / TABLE / "*.parquet", written)
    report.against_itself("an export", mean(exports), "a snapshot to Parquet", mean(snapshots))


def masks(bench: Run) -> None:
    data, secrets = bench.shared(), {"plain": token_hex(16), "masked": token_hex(16)}
    tokens = [f"[[token]]\nname = '{name}'\nsecret = '{secret}'\nread = ['*']\n" for name, secret in secrets.items()]
    rules = ", ".join(f"{column} = '{mask}'" for column, mask in MASKS.items())
    data.configure(
        f"mask_key = '{token_hex(16)}'\n{''.join(tokens)}"
        f"mask = {{ '{TABLE}' = {{ {rules} }} }}\nrows = {{ '{TABLE}' = '{ROW_FILTER}' }}\n"
    )
    costs: dict[str, list[Cost]] = {name: [] for name in secrets}
    with data.serve("--roles=api") as api:
        for when in moments(bench):
            path = route("snapshot", at=iso(when), format="arrow")
            for name, secret in secrets.items():
                output = bench.scratch / f"{name}.arrows"
                download = partial(curl, api.address, path, output, "-H", f"Authorization: Bearer {secret}")
                costs[name].append(bench.best(download, output))
            data.check(when, bench.scratch / "plain.arrows")
            check_masked(bench, data)
    name = f"a snapshot over HTTP, with {len(MASKS)} masks and `{ROW_FILTER}`"
    report.against_itself(name, mean(costs["masked"]), "a token with no rules", mean(costs["plain"]))


def check_masked(bench: Run, data: Dataset) -> None:
    duckdb = data.duckdb
    visible = ", ".join([*(name for name in COLUMNS if name not in MASKS), "right(sku, 4)"])
    plain = f"{duckdb.read(bench.scratch / 'plain.arrows')} WHERE {ROW_FILTER}"
    emails = "SELECT count(DISTINCT email) FROM ({})"
    expected = duckdb.fingerprint(plain, visible), duckdb.rows(emails.format(plain))
    masked = duckdb.read(bench.scratch / "masked.arrows")
    found = duckdb.fingerprint(masked, visible), duckdb.rows(emails.format(masked))
    expect(found == expected, f"the masked snapshot has {found}, not {expected}")
    leaks = duckdb.rows(f"{masked} WHERE email LIKE '%@%' OR note LIKE '% % % %' OR sku LIKE 'SKU%' LIMIT 1")
    expect(not leaks, f"not masked: {leaks}")
