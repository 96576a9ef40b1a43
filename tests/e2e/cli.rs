//! The command line: formats, options, files and errors.

use std::fs::File;
use std::io::Cursor;

use arrow::array::RecordBatch;
use arrow::ipc::reader::{FileReader, StreamReader};
use lakewind_snapshot::{OutputFormat, write_batches};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use serde_json::{Value, json};

use crate::support::message::*;
use crate::support::sandbox::Sandbox;

fn shop() -> Sandbox {
    let fields = json!([
        {"field": "id", "type": "int32"},
        {"field": "note", "type": "string"},
        {"field": "total", "type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2", "connect.decimal.precision": "10"}},
        {"field": "weight", "type": "float"},
        {"field": "paid", "type": "string", "name": "io.debezium.time.ZonedTimestamp"},
    ]);
    let row = |second, id, note: Value, weight: Value, paid| {
        change("u", second, second, json!({"id": id, "note": note, "total": "BOI=", "weight": weight, "paid": paid}))
            .typed(fields.clone())
    };
    Sandbox::with(&[
        row(1, 1, "first".into(), 1.into(), "2026-03-01T00:00:00Z"),
        row(2, 2, "".into(), "NaN".into(), "infinity"),
        row(3, 3, Value::Null, 0.1.into(), "2026-03-01T12:00:00+08:00"),
        row(4, 1, "a,\"b\"\n\u{1b}".into(), 2.5.into(), "2026-03-01T00:00:00.000001Z"),
    ])
}

const SHOP_CSV: &str = "id,note,total,weight,paid\n\
    1,\"a,\"\"b\"\"\n\u{1b}\",12.50,2.5,2026-03-01T00:00:00.000001Z\n\
    2,\"\",12.50,NaN,infinity\n\
    3,,12.50,0.1,2026-03-01T04:00:00.000000Z\n";

fn as_csv(batches: impl arrow::array::RecordBatchReader) -> String {
    let (schema, mut csv) = (batches.schema(), Vec::new());
    assert_eq!(schema.field(2).data_type().to_string(), "Decimal128(10, 2)");
    write_batches(OutputFormat::Csv, schema, batches.map(|batch| Ok::<RecordBatch, _>(batch?)), &mut csv).unwrap();
    String::from_utf8(csv).unwrap()
}

#[test]
fn every_format_holds_the_same_values() {
    let shop = shop();
    for extension in ["csv", "parquet", "arrow", "jsonl"] {
        assert_eq!(shop.ok(&format!("snapshot shop.orders -o out.{extension}")), "");
    }
    let open = |name| File::open(shop.path(name)).unwrap();
    assert_eq!(shop.read("out.csv"), SHOP_CSV);
    assert_eq!(
        as_csv(ParquetRecordBatchReaderBuilder::try_new(open("out.parquet")).unwrap().build().unwrap()),
        SHOP_CSV
    );
    assert_eq!(as_csv(FileReader::try_new(open("out.arrow"), None).unwrap()), SHOP_CSV);
    assert_eq!(
        as_csv(
            StreamReader::try_new(Cursor::new(shop.run("snapshot shop.orders --output-format arrow").stdout), None)
                .unwrap()
        ),
        SHOP_CSV
    );
    assert_eq!(shop.read("out.jsonl"), shop.ok("snapshot shop.orders"));
    assert_eq!(
        shop.rows("snapshot shop.orders")[1],
        json!({"id": 2, "note": "", "total": "12.50", "weight": "NaN", "paid": "infinity"})
    );
    assert_eq!(
        shop.ok("snapshot shop.orders --columns note,id --output-format table"),
        "note           id\n-------------  --\na,\"b\"\\n\\u{1b}   1\n                2\nNULL            3\n"
    );
}

#[test]
fn a_filter_sees_only_the_merged_rows() {
    let shop = shop();
    for (condition, ids) in [
        ("note = 'first'", "id"),
        ("note is null or id = 1", "id 1 3"),
        ("total = 12.5 and weight = 0.1", "id 3"),
        ("weight between 0.05 and 2.5", "id 1 3"),
        ("paid = '2026-03-01 12:00:00'", "id 3"),
        ("paid > now() + interval '1 day'", "id 2"),
    ] {
        assert_eq!(
            shop.csv(&format!("snapshot shop.orders --columns id --timezone Asia/Shanghai --where \"{condition}\"")),
            ids,
            "{condition}"
        );
    }
}

#[test]
fn a_pin_gives_the_same_rows_later() {
    let sandbox = Sandbox::with(&[put(1, 10, 1, "a"), put(9, 90, 2, "b")]);
    sandbox.ok("snapshot shop.orders --summary summary.json");
    let mut summary: Value = serde_json::from_str(&sandbox.read("summary.json")).unwrap();
    let pin = summary["pin"].take();
    assert_eq!(
        summary,
        json!({"rows": 2, "as_of": at(9), "complete": true, "assumed": false, "complete_through": at(9), "pin": null, "cursor": null})
    );
    sandbox.ingest(&[put(5, 50, 1, "backfilled")]);
    sandbox.ok("compact");
    assert_eq!(sandbox.csv(&format!("snapshot shop.orders --pin {pin}")), "id,v 1,a 2,b");
    assert_eq!(sandbox.csv("snapshot shop.orders"), "id,v 1,backfilled 2,b");
    assert!(shop().fails(1, &format!("snapshot shop.orders --pin {pin}")).contains("another table"));
}

#[test]
fn a_file_is_ingested_once_however_it_was_saved() {
    let clean = lines(&[put(1, 1, 1, "a"), delete(2, 2, 1), tombstone(1), put(3, 3, 2, "b")]);
    let variants = [
        clean.clone(),
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        format!("\n \n{}", clean.replace('\n', "\n\n").trim_end()),
    ];
    for content in variants {
        let sandbox = Sandbox::new();
        sandbox.write("file", &content);
        sandbox.write("copy", &content);
        assert_eq!(sandbox.run("ingest --format debezium file").stderr, "file: 3 changes, 1 tombstone (shop.orders)\n");
        let status = sandbox.json("status --json");
        assert_eq!(sandbox.run("ingest --format debezium copy").stderr, "copy: already in the lake\n");
        assert_eq!((sandbox.json("status --json"), sandbox.csv("snapshot shop.orders")), (status, "id,v 2,b".into()));
    }
}

#[test]
fn deleting_the_bases_changes_no_answer() {
    let sandbox = Sandbox::with(&[put(1, 1, 1, "a"), put(2, 2, 2, "b"), delete(DAY, 3, 1), put(DAY, 4, 3, "c")]);
    sandbox.ok("compact");
    sandbox.ingest(&[put(1, 1, 1, "a")]);
    sandbox.expect(&[(DAY, "id,v 2,b 3,c")]);
    std::fs::remove_dir_all(sandbox.path("lakewind-data/tables/shop.orders/bases/data")).unwrap();
    assert_eq!(sandbox.csv("snapshot shop.orders"), "id,v 2,b 3,c");
    std::fs::remove_dir_all(sandbox.path("lakewind-data/tables/shop.orders/bases")).unwrap();
    sandbox.expect(&[(DAY, "id,v 2,b 3,c")]);
}

#[test]
fn a_failed_answer_leaves_no_file() {
    let shop = shop();
    shop.write("out.csv", "earlier");
    shop.fails(75, "snapshot shop.orders --day 2026-03-01 -o out.csv");
    shop.fails(2, "snapshot shop.orders --where '1 / (id - 2) > 0' -o out.csv");
    assert_eq!(shop.read("out.csv"), "earlier");
    assert!(
        std::fs::read_dir(shop.path("")).unwrap().all(|entry| !entry
            .unwrap()
            .file_name()
            .to_string_lossy()
            .starts_with('.'))
    );
}

#[test]
fn a_refusal_shows_commands_to_paste() {
    let shop = shop();
    let refusal =
        shop.fails(75, "snapshot shop.orders --day 2026-03-01 --timezone Asia/Shanghai --where 'id > 2' --columns id");
    assert!(refusal.starts_with("error: shop.orders is not complete for 2026-03-01 (Asia/Shanghai)\n  complete through 2026-03-01 08:00:04; the ingested files end there\n"));
    let (_, remedy) = refusal.split_once("or take what is there: lakewind ").unwrap();
    assert_eq!(shop.csv(remedy.trim()), "id 3");
}

#[test]
fn mistakes_are_named() {
    let shop = shop();
    shop.write("endless", vec![b'x'; 70 << 20]);
    for (status, line, words) in [
        (1, "snapshot orders", "did you mean shop.orders?"),
        (1, "tables --lake nowhere", "there is no lake at nowhere"),
        (2, "tables --lake ftp://host/x", "give a path, or an s3://"),
        (2, "snapshot shop.orders --at 2026-03-01", "is a day, not a time"),
        (2, "snapshot shop.orders --day 1/3/2026", "is not a day"),
        (2, "snapshot shop.orders --timezone Mars", "is not a time zone"),
        (2, "snapshot shop.orders --columns id,nope", "it has id, note, total"),
        (2, "snapshot shop.orders --where 'id +'", "the filter cannot be used"),
        (2, "snapshot shop.orders --where id", "not true or false"),
        (2, "snapshot shop.orders -o out.xlsx", "does not tell the format"),
        (2, "changes shop.orders --from 2026-03-02T00:00 --to 2026-03-01T00:00", "ends before it starts"),
        (1, "ingest --format debezium missing", "cannot read missing"),
        (1, "ingest --format debezium endless", "a line is longer than 64 MiB"),
        (2, "serve --listen 0.0.0.0:0", "only listens on loopback"),
    ] {
        let error = shop.fails(status, line);
        assert!(error.contains(words), "{line}: {error}");
    }
    shop.write("lakewind-data/lakewind.json", r#"{"format": 2}"#);
    assert!(shop.fails(1, "tables").contains("upgrade Lakewind"));
}

#[test]
fn the_demo_shows_yesterday_and_stops_cleanly() {
    let sandbox = Sandbox::new();
    let mut demo = sandbox.spawn("demo --lake lake --listen 127.0.0.1:0");
    let url = demo.url();
    crate::support::eventually("the demo is ready", || demo.log().contains("Ctrl-C stops").then_some(()));
    assert!(demo.log().contains("shop.orders at the end of yesterday") && demo.log().contains("placed_at"));
    let over_http = crate::http::get(&format!("{url}/v1/tables/shop.orders/snapshot?day=yesterday")).text().unwrap();
    assert_eq!(over_http, sandbox.ok("snapshot shop.orders --day yesterday --lake lake"));
    demo.signal("INT");
    assert_eq!(demo.wait(), Some(0));
}

#[test]
fn odd_input_is_refused_or_understood() {
    let sandbox = Sandbox::with(&[put(1, 1, i64::MIN, "a"), put(2, 2, 2, "b")]);
    sandbox.fails(2, "history shop.orders --key id=2 --where 'true) or (true'");
    assert!(sandbox.fails(2, "sql 'select -id from shop.orders'").contains("verflow"));
    assert_eq!(sandbox.csv("snapshot shop.orders --columns v --timezone asia/shanghai"), "v a b");
    sandbox.write("lakewind.toml", "[[token]]\nname = 'a'\nsecret = 1234567890");
    let refusal = sandbox.fails(2, "status");
    assert!(refusal.contains("needs quotes") && !refusal.contains("1234567890"), "{refusal}");
}

#[test]
fn a_lake_that_is_typed_goes_before_a_server_from_the_environment() {
    let mut sandbox = Sandbox::with(&[put(1, 1, 1, "a")]);
    sandbox.env.push(("LAKEWIND_SERVER".into(), "http://127.0.0.1:1".into()));
    sandbox.fails(1, "snapshot shop.orders");
    assert_eq!(sandbox.csv("--lake lakewind-data snapshot shop.orders"), "id,v 1,a");
}
