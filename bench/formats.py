"""Ingest of each producer's form, on a tenth of the workload and of each shape."""

import json
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from pathlib import Path

import report
from context import Run
from dataset import START, TABLE, Dataset
from measure import Cost, expect, mean, output_of, server
from shapes import SHAPES, generated

CHANGE_DIALECTS = ("debezium", "debezium-avro", "canal", "maxwell", "ums", "ogg", "dms")
HEADER = ("Format", "Changes a second", "MB a second", "The kinder, as a share of Debezium's")
SHAPES_HEADER = ("Shape", "debezium, changes a second", *CHANGE_DIALECTS[1:])


@dataclass
class Speed:
    changes: float
    megabytes: float

    def share_of(self, other: "Speed") -> str:
        return f"{max(self.changes / other.changes, self.megabytes / other.megabytes):.0%}"


@dataclass
class Translator:
    bench: Run
    data: Dataset
    messages: Path
    key: str
    registry: str

    def ingest(self, dialect: str, *options: str) -> Speed:
        data, translated = self.data, self.data.folder / "dialect"
        with translated.open("wb") as file:
            translate = [str(data.generator), "translate", dialect, str(self.messages), self.key, *options]
            subprocess.run(translate, stdout=file, check=True)
        command = ["ingest", f"--format={dialect}", f"--table={TABLE}", f"--schema-registry=http://{self.registry}"]
        command += {
            "json": ["--time-field=updated_at"],
            "text": [r"--pattern=^(?<at>\S+) (?<status>\w+)", "--time-field=at"],
        }.get(dialect, [self.key])
        seconds = self.bench.best(partial(data.lakewind, *command, translated), data.lake).seconds
        stored = json.loads(output_of(*data.command("tables", "--json")))[0]["changes"]
        expect(stored == data.workload.changes, f"{dialect} stored {stored} changes")
        # Avro is in hexadecimal, whose length would flatter it.
        size = translated.stat().st_size // (2 if dialect == "debezium-avro" else 1)
        return Speed(stored / seconds, size / seconds / 1e6)


@contextmanager
def translator(bench: Run, data: Dataset, messages: Path) -> Iterator[Translator]:
    key = f"--key={','.join(data.duckdb.key)}"
    with server(lambda at: [data.generator, "registry", at, messages, key]) as registry:
        yield Translator(bench, data, messages, key, registry.address)


def day_ends(bench: Run, data: Dataset) -> Cost:
    data.lakewind("compact")
    output = data.folder / "output.parquet"
    days = [f"--day={START + timedelta(days=day):%F}" for day in range(data.workload.days - 1)]
    return mean([bench.best(partial(data.lakewind, "snapshot", TABLE, day, "-o", output)) for day in days])


def dialects(bench: Run) -> None:
    with bench.dataset(bench.fraction(10)) as data:
        messages, seconds = data.folder / "messages.jsonl", []
        data.generate(messages)
        with translator(bench, data, messages) as source:
            speeds = {dialect: source.ingest(dialect) for dialect in (*CHANGE_DIALECTS, "json", "text")}
            for options in ([], ["--unchanged-every=75"]):
                source.ingest("debezium", *options)
                seconds.append(day_ends(bench, data).seconds)
    for dialect, speed in speeds.items():
        report.row(dialect, f"{speed.changes:,.0f}", f"{speed.megabytes:.0f}", speed.share_of(speeds["debezium"]))
    print(
        f"\nWith 1% of changes marking a value unchanged, a snapshot costs {seconds[1] / seconds[0]:.2f} times as much."
    )


def dialects_by_shape(bench: Run) -> None:
    for shape in (replace(shape, changes=shape.changes // 10) for shape in SHAPES if not shape.is_tiny()):
        with generated(bench, shape) as (data, messages), translator(bench, data, messages) as source:
            debezium, *others = (source.ingest(dialect) for dialect in CHANGE_DIALECTS)
        report.row(shape.name, f"{debezium.changes:,.0f}", *(speed.share_of(debezium) for speed in others))
