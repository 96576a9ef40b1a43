"""Times Lakewind beside its peers, checks every answer, and prints Markdown tables. Start it with bench/run."""

import argparse
import os
import random
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import commits
import formats
import loads
import paths
import reads
import report
import scale
import shapes
import slow_store
import streams
import tools
from context import Run, kept_workload
from dataset import Workload

# Each part's table, and its tests. Either a part or a test can be chosen by name.
PARTS: dict[str, tuple[tuple[str, ...], dict[str, Callable[[Run], None]]]] = {
    "paths": (report.PATHS, {"paths": paths.file_and_snapshots}),
    "kafka": (report.PATHS, {"kafka": paths.kafka_to_lake}),
    "loads": (report.PATHS, {"loads": loads.from_postgres}),
    "formats": (formats.HEADER, {"formats": formats.dialects}),
    "shapes": (shapes.HEADER, {shape.option(): partial(shapes.measure, shape=shape) for shape in shapes.SHAPES}),
    "shape-formats": (formats.SHAPES_HEADER, {"shape-formats": formats.dialects_by_shape}),
    "reads": (
        report.TESTS,
        {
            "follower": streams.follower,
            "key": reads.one_key,
            "slices": reads.slices,
            "net": reads.net_slices,
            "aggregate": reads.aggregate,
            "sql": reads.all_rows_in_sql,
            "http": reads.over_http,
            "export": reads.export,
            "masks": reads.masks,
        },
    ),
    "scale": (
        report.TESTS,
        {
            "commits": commits.many_commits,
            "history": scale.history,
            "tables": streams.many_tables,
            "memory": scale.beyond_memory,
            "compaction": scale.compaction,
            "storage": scale.storage,
            "slow-store": slow_store.snapshot,
        },
    ),
}


def parse() -> argparse.Namespace:
    names = list(dict.fromkeys(name for part, (_, tests) in PARTS.items() for name in (part, *tests)))
    listing = [f"{part} ({', '.join(tests)})" if len(tests) > 1 else part for part, (_, tests) in PARTS.items()]
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__, epilog=f"Parts: {', '.join(listing)}.")
    add = parser.add_argument
    add("--only", nargs="+", default=list(PARTS), choices=names, metavar="PART", help="all by default")
    add("--skip", nargs="+", default=[], choices=names, metavar="PART")
    add("--keep", type=Path, metavar="FOLDER", help="keep the large lake here, and reuse it; `paths` makes it anew")
    add("--binaries", type=Path, metavar="FOLDER", help="use lakewind and lakewind-bench from here, and build nothing")
    add("--seed", type=int, help="the kept lake's, or random")
    add("--moments", type=int, help="how many times to read at, spread over the days; 3 to 10 by default")
    for name, default, meaning in (
        ("changes", 10_000_000, "in the large lake"),
        ("keys", 2_000_000, "in the large lake"),
        ("days", 10, "in the large lake"),
        ("repeats", 2, "runs, of which the quickest counts"),
        ("rows", 2_000_000, "for `loads`"),
        ("lookups", 100, "for `key`"),
        ("rate", 10_000, "changes a second, for `follower`"),
        ("seconds", 20, "of streaming, for `follower` and `tables`"),
        ("commits", 20_000, "for `commits`"),
        ("tables", 1000, "for `tables`"),
        ("memory-mib", 256, "for `memory`"),
    ):
        add(f"--{name}", type=int, default=default, metavar="N", help=f"{meaning}; {default:,} by default")
    options = parser.parse_args()
    if options.rows <= 0 or options.rows % 1000:
        parser.error("--rows must be a multiple of 1000")
    if options.commits < commits.EARLY * 2 or options.tables <= streams.BUSY_TABLES or options.days < 2:
        parser.error("too few --commits, --tables or --days to compare")
    return options


def prepare(options: argparse.Namespace, scratch: Path) -> Run:
    keep = options.keep.resolve() if options.keep else scratch / "shared"
    kept = kept_workload(keep)
    seed = options.seed if options.seed is not None else kept.seed if kept else random.randrange(10_000)
    sizes = ("repeats", "moments", "lookups", "rate", "seconds", "rows", "commits", "tables", "memory_mib")
    return Run(
        binaries=(options.binaries or tools.build()).resolve(),
        scratch=scratch,
        keep=keep,
        workload=Workload(options.changes, options.keys, options.days, seed),
        **{name: getattr(options, name) for name in sizes},
    )


def main() -> None:
    options = parse()
    # Unwinding stops the servers.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    chosen = [
        (header, name, test)
        for part, (header, tests) in PARTS.items()
        for name, test in tests.items()
        if {part, name} & set(options.only) and not {part, name} & set(options.skip)
    ]
    failed, last_header = [], None
    with tempfile.TemporaryDirectory(prefix="lakewind-bench-") as scratch:
        bench = prepare(options, Path(scratch))
        print(
            f"{options.changes:,} changes to {options.keys:,} keys, seed {bench.workload.seed}, {os.cpu_count()} cores"
        )
        for header, name, test in chosen:
            if header != last_header:
                report.header(last_header := header)
            started = time.perf_counter()
            try:
                test(bench)
            except (Exception, SystemExit) as error:  # noqa: BLE001 - one failure must not cost the other figures
                report.row(name, "**failed**", *[""] * (len(header) - 2))
                print(f"{name}: {type(error).__name__}: {error}", file=sys.stderr)
                failed.append(name)
            print(f"  {name} took {time.perf_counter() - started:.0f} s", file=sys.stderr)
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
