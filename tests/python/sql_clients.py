"""Reads the lake of tests/e2e/sql.rs with psycopg, or over HTTP with pandas, Polars and DuckDB."""

import json
import subprocess
import sys
import threading
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from urllib.request import urlopen
from zoneinfo import ZoneInfo

import duckdb
import pandas as pd
import polars as pl
import psycopg
from psycopg import errors

ENDLESS = "select count(distinct value % 7) from generate_series(1, 9000000000000000000)"
ROW = {
    "id": 1,
    "total": Decimal("-1234567890123456789012345678.0123456789"),
    "ratio": 0.1,
    "raw": b"\x00\xff\\",
    "due": date(9999, 12, 31),
    "opens": time(23, 59, 59, 999999),
    "made": datetime.fromisoformat("1969-12-31T23:59:59.999999"),
    "paid": datetime(2026, 3, 1, 20, tzinfo=UTC),
    "tags": ['a "b", \\c', "", "NULL", None],
    "Open": True,
}


def second(number):
    return datetime(2026, 3, 1, 0, 0, number, tzinfo=UTC)


def rows(connection, sql, *parameters, **options):
    return connection.execute(sql, parameters or None, **options).fetchall()


def refusal(connection, sql):
    try:
        rows(connection, sql)
    except psycopg.Error as error:
        return error
    raise AssertionError(f"{sql} was answered")


def values_are_exact(connection):
    for binary, mark in [(False, "%t"), (True, "%b")]:
        assert rows(connection, "select * from shop.kinds where id = 1", binary=binary) == [tuple(ROW.values())]
        for column, value in ROW.items():
            if column != "tags":
                assert rows(connection, f'select id from shop.kinds where "{column}" = {mark}', value) == [(1,)], column
        for value in [timedelta(days=2, microseconds=1), Decimal("1E+30"), Decimal("0.00"), 2**63, [1, None], None]:
            assert rows(connection, f"select {mark}", value, binary=binary) == [(value,)], value
    for form in ["text", "binary"]:
        for condition, expected in [("id = 1", [tuple(ROW.values())]), ("false", [])]:
            query = f"select * from shop.kinds where {condition}"
            types = [column.type_code for column in connection.execute(query).description]
            with connection.cursor().copy(f"copy ({query}) to stdout (format {form})") as copy:
                copy.set_types(types)
                assert list(copy.rows()) == expected, form
    assert connection.execute("select total from shop.kinds").description[0].scale == 10


def parameters_are_bound(connection):
    query = "select v from snapshot(%s, %s) where id = %s"
    assert rows(connection, query, "shop.orders", second(1), 1) == [("a",)]
    assert rows(connection, query, "shop.orders", "2026-03-01T00:00:03Z", 1) == [("c",)]
    assert rows(connection, "select count(*) from changes('shop.orders', %s, %s)", second(1), second(3)) == [(2,)]
    assert rows(connection, "select id from shop.orders where id = any(%s) limit %s", [1, 7], 5) == [(1,)]
    assert rows(connection, "select id from shop.orders where v = any(%s)", ["c", "x,y"]) == [(1,)]
    assert rows(connection, "select id from shop.orders where v = %s", "' or ''='") == []


def settings_are_the_connections_own(connection, other):
    query = "select v from shop.orders order by id"
    connection.execute("set lakewind.as_of = '2026-03-01T00:00:01Z'")
    assert (rows(connection, query), rows(other, query)) == ([("a",)], [("c",)])
    with connection.transaction():
        connection.execute("set local lakewind.as_of = '2026-03-01T00:00:02Z'")
        assert rows(connection, query) == [("a",), ("b",)]
    assert rows(connection, "show lakewind.as_of") == [("2026-03-01T00:00:01Z",)]
    connection.execute("set lakewind.as_of = '2026-03-02'")
    assert "SET lakewind.allow_incomplete" in str(refusal(connection, query))
    connection.execute("set lakewind.allow_incomplete = true")
    assert rows(connection, query) == [("c",)]
    assert json.loads(rows(connection, "show lakewind.summary")[0][0])["complete"] is False
    connection.execute("set time zone 'Asia/Shanghai'")
    [(paid, day)] = rows(connection, "select paid, paid::date from shop.kinds where id = 1")
    assert (paid, paid.tzinfo, day) == (ROW["paid"], ZoneInfo("Asia/Shanghai"), date(2026, 3, 2))
    connection.execute("reset all")


def refusals_have_their_states(connection):
    for sql, state in [
        ("selec 1", "42601"),
        ("select * from shop.nothing", "42P01"),
        ("select nothing from shop.orders", "42703"),
        ("select 1 / (id - 1) from shop.orders", "22000"),
        ("delete from shop.orders", "25006"),
        ("select * from snapshot('shop.orders', '2026-03-02')", "55000"),
        ("set lakewind.asof = 'yesterday'", "42704"),
        ("set lakewind.as_of = 'noon'", "22023"),
        ("set datafusion.execution.batch_size = 1", "42704"),
    ]:
        assert refusal(connection, sql).sqlstate == state, sql


def queries_can_be_stopped(connection):
    stream = connection.cursor().stream("select * from generate_series(1, 9000000000000000000)")
    assert next(stream) == (1,)
    stream.close()
    done = threading.Event()

    def cancel():
        while not done.wait(0.2):
            connection.cancel()

    canceller = threading.Thread(target=cancel)
    canceller.start()
    error = refusal(connection, ENDLESS)
    done.set()
    canceller.join()
    assert isinstance(error, errors.QueryCanceled) and "cancelled" in str(error), error
    connection.execute("set statement_timeout = 100")
    assert "time limit" in str(refusal(connection, ENDLESS))
    connection.execute("reset statement_timeout")


def prepared_statements_see_new_changes(connection, lakewind):
    query = "select v from shop.orders where id = %s"
    assert rows(connection, query, 1, prepare=True) == [("c",)]
    pin = json.loads(rows(connection, "show lakewind.summary")[0][0])["pin"]
    subprocess.run([lakewind, "ingest", "--format", "debezium", "later"], check=True)
    assert rows(connection, query, 1, prepare=True) == [("later",)]
    connection.execute(f"set lakewind.pin = '{pin}'")
    assert rows(connection, query, 1, prepare=True) == [("c",)]


def over_postgres(url, lakewind):
    with psycopg.connect(url, autocommit=True) as connection, psycopg.connect(url) as other:
        values_are_exact(connection)
        parameters_are_bound(connection)
        settings_are_the_connections_own(connection, other)
        refusals_have_their_states(connection)
        queries_can_be_stopped(connection)
        prepared_statements_see_new_changes(connection, lakewind)


def over_http(server):
    url = f"{server}/v1/tables/shop.orders/snapshot?at=2026-03-01T00:00:02Z&format=parquet"
    expected = [(1, "a"), (2, "b")]
    assert list(pd.read_parquet(url).itertuples(index=False, name=None)) == expected
    assert pl.read_parquet(urlopen(url)).rows() == expected
    assert duckdb.from_arrow(pl.read_parquet(urlopen(url))).fetchall() == expected


if __name__ == "__main__":
    {"postgres": over_postgres, "http": over_http}[sys.argv[1]](*sys.argv[2:])
