//! Exports and waits: by hand, as jobs, and on a schedule.

use std::sync::Arc;

use lakewind_config::Config;
use lakewind_export::schedule::Scheduler;
use lakewind_lake::Lake;
use serde_json::{Value, json};

use crate::support::eventually;
use crate::support::message::{DAY, Message, at, put, time};
use crate::support::required;
use crate::support::sandbox::Sandbox;
use crate::support::web::{Webhook, answer, client};

const TO: &str = "dw/{table}/dt={day}";

fn line(second: i64, pos: i64, id: i64, value: impl Into<Value>) -> Message {
    put(second, pos, id, value).source("table", "lines")
}

/// Complete into 2 March.
fn shop() -> Sandbox {
    Sandbox::with(&[put(1, 1, 1, ""), line(1, 2, 1, 10), put(50, 3, 2, Value::Null), put(DAY + 5, 4, 1, "later")])
}

fn manifest(sandbox: &Sandbox, table: &str, day: &str) -> Value {
    assert!(sandbox.path(&format!("dw/shop.{table}/dt={day}/_SUCCESS")).exists());
    serde_json::from_str(&sandbox.read(&format!("dw/shop.{table}/dt={day}/_manifest.json"))).unwrap()
}

#[test]
fn an_export_is_of_one_pin_and_harmless_to_repeat() {
    let sandbox = shop();
    assert!(sandbox.fails(75, &format!("export 'shop.*' --day 2026-03-02 --to {TO}")).contains("--wait 2h"));
    assert!(!sandbox.path("dw").exists());
    assert!(sandbox.fails(2, "export 'shop.*' --day 2026-03-01 --to dw/{day}").contains("no {table}"));
    let pin = sandbox.ok(&format!("export 'shop.*' --day 2026-03-01 --to {TO}"));
    assert_eq!(sandbox.ok("wait 'shop.*' --day 2026-03-01"), pin);
    let first = manifest(&sandbox, "orders", "2026-03-01");
    assert_eq!((&first["rows"], &first["basis"], &first["pin"]), (&json!(2), &json!("stream"), &json!(pin.trim())));
    assert_eq!(first["as_of"], "2026-03-01T23:59:59.999999Z");
    assert_eq!(manifest(&sandbox, "lines", "2026-03-01")["pin"], first["pin"]);
    let part = "dw/shop.orders/dt=2026-03-01/part-00000.parquet";
    sandbox.ok(&format!("load copy --from {part} --at {} --key id", at(1)));
    assert_eq!(sandbox.csv("snapshot copy"), "id,v 1,\"\" 2,");

    let written = || sandbox.path(part).metadata().unwrap().modified().unwrap();
    let before = written();
    sandbox.ok("compact");
    sandbox.ok(&format!("export 'shop.*' --day 2026-03-01 --to {TO}"));
    assert_eq!((written(), &manifest(&sandbox, "orders", "2026-03-01")["checksum"]), (before, &first["checksum"]));
    sandbox.ingest(&[put(60, 5, 3, "reopened")]);
    sandbox.ok(&format!("export 'shop.*' --day 2026-03-01 --to {TO}"));
    assert_eq!(manifest(&sandbox, "orders", "2026-03-01")["rows"], 3);
    sandbox.ok(&format!("export 'shop.*' --day 2026-03-01 --to {TO} --pin {pin}"));
    assert_eq!(manifest(&sandbox, "orders", "2026-03-01")["checksum"], first["checksum"]);

    sandbox.write("dw/shop.orders/dt=2026-03-01/theirs.parquet", "");
    assert!(
        sandbox.fails(1, &format!("export shop.orders --day 2026-03-01 --to {TO}")).contains("holds theirs.parquet")
    );
}

#[test]
fn a_wait_ends_when_the_day_is_complete() {
    let sandbox = shop();
    sandbox.fails(75, "wait 'shop.*' --day 2026-03-02 --timeout 300ms");
    let mut waiting = sandbox.spawn("wait 'shop.*' --day 2026-03-02");
    sandbox.ingest(&[put(2 * DAY, 5, 1, "x"), line(2 * DAY, 6, 1, 11)]);
    assert_eq!(waiting.wait(), Some(0));
    assert!(waiting.log().contains("2 tables as of 2026-03-02T23:59:59.999999Z; complete"));
}

#[test]
fn definitions_quote_every_name() {
    let row = json!({"id": 1, "a`b\"c": 1.5});
    let sandbox = Sandbox::with(&[crate::support::message::change("c", 1, 1, row)]);
    let ddl = |engine: &str| {
        sandbox.ok(&format!("tables --ddl {engine} --to \"s3://it's/{{table}}/dt={{day}}\"")).replace('\n', " ")
    };
    assert_eq!(
        ddl("hive"),
        "CREATE EXTERNAL TABLE IF NOT EXISTS `shop`.`orders` (   `id` BIGINT,   `a``b\"c` DOUBLE ) PARTITIONED BY (`dt` STRING) STORED AS PARQUET LOCATION 's3://it\\'s/shop.orders'; "
    );
    assert!(ddl("spark").contains("`dt` STRING ) USING PARQUET PARTITIONED BY (`dt`) LOCATION"));
    assert!(ddl("trino").contains("\"a`b\"\"c\" DOUBLE,   \"dt\" VARCHAR ) WITH (format = 'PARQUET', external_location = 's3://it''s/shop.orders', partitioned_by = ARRAY['dt'])"));
}

#[test]
fn exports_waits_and_uploads_go_over_http() {
    let sandbox = shop();
    sandbox.write("lakewind.toml", "export_roots = ['dw']");
    let (_server, url) = sandbox.serve();
    let post = |route: &str, body: Value| answer(client().post(format!("{url}/v1/{route}")).json(&body));
    for to in ["elsewhere/{table}", "dw/../{table}", "dwx/{table}", "dw/%2e%2e/{table}"] {
        assert_eq!(post("exports", json!({"tables": "shop.*", "day": "2026-03-01", "to": to})).0, 403, "{to}");
    }
    let (status, job) =
        post("exports", json!({"tables": "shop.*", "day": "2026-03-02", "to": TO, "wait": "1m", "or_next_load": true}));
    assert_eq!((status, &job["state"]), (202, &json!("running")));
    for (table, dump) in [("orders", "id,v\n1,loaded\n2,\n"), ("lines", "{\"id\":1,\"v\":10}")] {
        let upload = || client().post(format!("{url}/v1/tables/shop.{table}/loads?at={}", at(2 * DAY + 9))).body(dump);
        assert_eq!(answer(upload().header("Origin", "http://example.org")).0, 403);
        assert_eq!(answer(upload()).1["updated"], i32::from(table == "orders"));
    }
    let job = eventually("the job ends", || {
        Some(answer(client().get(format!("{url}{}", job["url"].as_str().unwrap()))).1)
            .filter(|job| job["state"] != "running")
    });
    assert_eq!(
        (&job["state"], &job["result"]["rows"], &job["result"]["as_of"]),
        (&json!("done"), &json!(3), &json!(at(2 * DAY + 9)))
    );
    assert_eq!(manifest(&sandbox, "lines", "2026-03-02")["basis"], "load");
    let refusal = sandbox.fails(75, &format!("--server {url} wait 'shop.*' --day 2026-03-05 --wait 100ms"));
    assert!(refusal.contains("is not complete for 2026-03-05"), "{refusal}");
    sandbox.ok(&format!("--server {url} export 'shop.*' --day 2026-03-01 --to {TO}"));
    assert_eq!(manifest(&sandbox, "orders", "2026-03-01")["rows"], 2);
}

#[test]
fn a_schedule_makes_up_missed_days_publishes_from_a_load_and_then_exactly() {
    let (sandbox, webhook) = (shop(), Webhook::start());
    let checks = "checks = [\"select count(*) < 4 from shop.orders\"]";
    let to = sandbox.path(TO).display().to_string();
    let settings =
        format!("webhook = '{}'\n[[export]]\ntables = 'shop.*'\nto = '{to}'\ndeadline = '6h'\n{checks}", webhook.url);
    sandbox.write("lakewind.toml", &settings);
    let (config, stop) = (Arc::new(Config::parse(&settings, |_| None).unwrap()), Default::default());
    let lake = Lake::open(sandbox.path("lakewind-data").to_str().unwrap()).unwrap();
    let states_at = |second| {
        Scheduler::open(&lake, &config, &config.exports[0], &stop).unwrap().round(time(second), &|| Ok(())).unwrap();
        let status = sandbox.json("status --json");
        let runs = status["exports"][0]["runs"].as_array().unwrap().iter().map(|run| run["state"].as_str().unwrap());
        runs.chain(status["alarms"].as_array().unwrap().iter().map(|alarm| alarm["kind"].as_str().unwrap()))
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(states_at(DAY + 60), "published");
    assert_eq!(states_at(2 * DAY + 60), "published waiting");
    assert_eq!(states_at(3 * DAY + 60), "published waiting waiting export_late");
    assert!(
        sandbox
            .ok("status")
            .contains("export \"shop.*\" of 2026-03-02 missed its deadline: shop.lines is not complete")
    );

    for (table, dump) in [("orders", "id,v\n1,z\n2,\n"), ("lines", "id,v\n1,10\n")] {
        sandbox.write("dump", dump);
        sandbox.ok(&format!("load shop.{table} --from dump --at {}", at(3 * DAY + 100)));
    }
    assert_eq!(states_at(3 * DAY + 200), "published provisional provisional");
    assert_eq!(manifest(&sandbox, "orders", "2026-03-02")["as_of"], at(3 * DAY + 100));

    let mut backlog = vec![put(DAY + 10, 5, 3, "y"), put(2 * DAY + 10, 6, 4, "y"), line(3 * DAY + 10, 7, 1, 10)];
    backlog.push(put(3 * DAY + 20, 8, 1, "z"));
    sandbox.ingest(&backlog);
    assert_eq!(states_at(3 * DAY + 300), "published published failed export_failed");
    let exact = manifest(&sandbox, "orders", "2026-03-02");
    assert_eq!(
        (&exact["rows"], &exact["basis"], &exact["as_of"]),
        (&json!(3), &json!("stream"), &json!("2026-03-02T23:59:59.999999Z"))
    );
    assert_eq!(manifest(&sandbox, "orders", "2026-03-03")["basis"], "load", "what fails its check is not published");
    assert_eq!(states_at(3 * DAY + 400), "published published failed export_failed");
    let sent: Vec<_> =
        webhook.received.lock().unwrap().iter().map(|alarm| format!("{} {}", alarm["kind"], alarm["time"])).collect();
    assert_eq!(sent, ["\"export_late\" \"2026-03-02\"", "\"export_failed\" \"2026-03-03\""]);

    let server = sandbox.spawn("serve --roles api --listen 127.0.0.1:0");
    let metrics = client().get(format!("{}/metrics", server.url())).send().unwrap().text().unwrap();
    assert!(
        metrics.contains("lakewind_export_failed{export=\"shop.*\"} 1") && metrics.contains("lakewind_alarms"),
        "{metrics}"
    );
}

#[test]
fn a_schedule_runs_once_on_two_nodes_and_in_its_zone() {
    // In New York, 8 March has 23 hours.
    let start = 7 * DAY + 5 * 3600;
    let sandbox = Sandbox::with(&[
        put(1, 1, 1, "a"),
        put(start + 23 * 3600 - 1, 2, 2, "in"),
        put(start + 23 * 3600, 3, 3, "out"),
    ]);
    sandbox.write("lakewind.toml", format!("timezone = 'America/New_York'\n[[export]]\ntables = '*'\nschedule = '30 2 * * *'\nsince = '2026-03-06'\nto = '{TO}'"));
    let nodes = [(); 2].map(|()| sandbox.spawn("serve --roles maintain"));
    let published = || nodes.iter().map(|node| node.log().matches("rows published").count()).sum::<usize>();
    eventually("three days are published", || (published() >= 3).then_some(()));
    let rows = ["06", "07", "08"].map(|day| manifest(&sandbox, "orders", &format!("2026-03-{day}"))["rows"].clone());
    assert_eq!((rows, published()), ([1, 1, 2].map(Value::from), 3));
}

#[test]
#[ignore = "needs Python's deltalake"]
fn other_engines_read_exports_and_delta_mirrors() {
    let sandbox = shop();
    sandbox.ingest(&[put(2 * DAY + 1, 5, 3, "x"), line(2 * DAY + 1, 6, 1, 11)]);
    for day in ["01", "02", "02"] {
        sandbox.ok(&format!("export 'shop.*' --day 2026-03-{day} --to {TO}"));
        sandbox.ok(&format!("export 'shop.*' --day 2026-03-{day} --format delta --to delta/{{table}}/dt={{day}}"));
    }
    sandbox.ok(&format!("mirror shop.orders --to mirror --at {}", at(1)));
    sandbox.ok("mirror shop.orders --to mirror");
    assert!(sandbox.fails(2, "mirror shop.lines --to mirror").contains("--replace"));
    let script = "import duckdb, deltalake\n\
        days = 'select dt::text, id, v from rows order by all'\n\
        rows = duckdb.read_parquet('dw/shop.orders/*/*.parquet', hive_partitioning=True)\n\
        print(duckdb.sql(days).fetchall())\n\
        rows = deltalake.DeltaTable('delta/shop.orders').to_pyarrow_table()\n\
        print(duckdb.sql(days).fetchall())\n\
        print(deltalake.DeltaTable('mirror').to_pyarrow_table()['v'].to_pylist(), flush=True)";
    let output = std::process::Command::new(required("LAKEWIND_TEST_PYTHON"))
        .args(["-c", script])
        .current_dir(sandbox.path(""))
        .output()
        .unwrap();
    let days = "[('2026-03-01', 1, ''), ('2026-03-01', 2, None), ('2026-03-02', 1, 'later'), ('2026-03-02', 2, None)]";
    assert_eq!(
        String::from_utf8_lossy(&output.stdout),
        format!("{days}\n{days}\n['later', None, 'x']\n"),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
}

#[test]
fn one_folder_does_not_take_both_formats() {
    let sandbox = Sandbox::with(&[put(1, 1, 1, "a")]);
    for (first, second) in [("parquet", "delta"), ("delta", "parquet")] {
        let export = |format| format!("export shop.orders --at {} --to {first} --format {format}", at(1));
        sandbox.ok(&export(first));
        assert!(sandbox.fails(1, &export(second)).contains("readers would"));
    }
}

#[test]
fn a_check_reads_each_table_at_the_time_that_it_is_published_at() {
    let sandbox = shop();
    sandbox.ingest(&[put(2 * DAY + 5, 5, 3, "after the day"), put(2 * DAY + 9, 6, 3, "and later")]);
    sandbox.write("dump", "id,v\n1,10\n");
    sandbox.ok(&format!("load shop.lines --from dump --at {}", at(2 * DAY + 7)));
    let to = sandbox.path(TO).display().to_string();
    let settings =
        format!("[[export]]\ntables = 'shop.*'\nto = '{to}'\nchecks = ['select count(*) = 2 from shop.orders']");
    let (config, stop) = (Arc::new(Config::parse(&settings, |_| None).unwrap()), Default::default());
    let lake = Lake::open(sandbox.path("lakewind-data").to_str().unwrap()).unwrap();
    Scheduler::open(&lake, &config, &config.exports[0], &stop).unwrap().round(time(2 * DAY + 60), &|| Ok(())).unwrap();
    assert_eq!(
        ["orders", "lines"].map(|table| manifest(&sandbox, table, "2026-03-02")["basis"].clone()),
        ["stream", "load"]
    );
}

#[test]
fn a_last_folder_that_names_the_table_is_no_partition() {
    let sandbox = shop();
    sandbox.ok("export 'shop.*' --day 2026-03-01 --format delta --to dw/table={table}");
    assert!(["orders", "lines"].iter().all(|name| sandbox.path(&format!("dw/table=shop.{name}/_delta_log")).exists()));
}
