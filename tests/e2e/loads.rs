//! Loads from files, gaps, and what the stream may do after a load.

use std::sync::Arc;

use arrow::array::{ArrayRef, Decimal128Array, Int64Array, LargeStringArray, RecordBatch, TimestampNanosecondArray};
use lakewind_fallback::{FileDump, Loader, MassDelete};
use lakewind_lake::TableName;
use lakewind_snapshot::{Answer, Question, Request};
use serde_json::json;

use crate::support::feed::World;
use crate::support::message::{at, change, delete, put, time};
use crate::support::sandbox::Sandbox;

fn load(sandbox: &Sandbox, second: i64, dump: impl AsRef<[u8]>, options: &str) -> (i32, String) {
    sandbox.write("dump", dump);
    let outcome = sandbox.run(&format!("load shop.orders --from dump --at {} {options}", at(second)));
    (outcome.status, outcome.stderr)
}

fn load_into(world: &World, second: i64, dump: &str) {
    let mut file = tempfile::tempfile().unwrap();
    std::io::Write::write_all(&mut file, dump.as_bytes()).unwrap();
    let table = TableName::new("shop.orders").unwrap();
    let mut dump = FileDump::new(file, "dump", table, time(second), vec!["id".into()], chrono_tz::UTC, &world.config);
    let loader =
        Loader { lake: &world.lake, config: &world.config, mass_delete: MassDelete::Allow, on_progress: &|_| Ok(()) };
    loader.load(&mut dump).unwrap();
}

fn three_orders() -> Sandbox {
    Sandbox::with(&[put(1, 1, 1, "a"), put(1, 2, 2, "b"), put(1, 3, 3, "c")])
}

#[test]
fn a_load_stores_only_differences_and_overrules_the_backlog() {
    let sandbox = three_orders();
    assert_eq!(
        load(&sandbox, 100, "id,v\n1,a\n2,new\n4,d\n", "").1,
        format!("shop.orders: 3 rows at {}; 1 inserted, 1 updated, 1 deleted\n", at(100))
    );
    let changes = |options: &str| {
        let rows = sandbox.rows(&format!("changes shop.orders {options}"));
        rows.iter().map(|row| format!("{} {}", row["_op"].as_str().unwrap(), row["id"])).collect::<Vec<_>>().join(", ")
    };
    assert_eq!(changes(""), "update 1, update 2, update 3, insert 4, update 2, delete 3");
    let refusal = sandbox.fails(75, &format!("snapshot shop.orders --at {}", at(50)));
    assert!(refusal.contains("use the next load:") && refusal.contains("--or-next-load"), "{refusal}");
    assert_eq!(
        sandbox.csv(&format!("snapshot shop.orders --at {} --or-next-load --summary s", at(50))),
        "id,v 1,a 2,new 4,d"
    );
    assert!(sandbox.read("s").contains(&format!("\"as_of\":\"{}\",\"complete\":true", at(100))));

    // Part of the backlog: a row that came and went, and an older value.
    sandbox.ingest(&[put(20, 4, 9, "brief"), put(30, 5, 2, "older")]);
    sandbox.expect(&[(30, "id,v 1,a 2,older 3,c 9,brief"), (100, "id,v 1,a 2,new 4,d")]);
    sandbox.ingest(&[
        delete(40, 6, 9),
        put(50, 7, 2, "new"),
        delete(60, 8, 3),
        put(70, 9, 4, "d"),
        put(110, 10, 2, "later"),
    ]);
    sandbox.expect(&[
        (40, "id,v 1,a 2,older 3,c"),
        (99, "id,v 1,a 2,new 4,d"),
        (100, "id,v 1,a 2,new 4,d"),
        (110, "id,v 1,a 2,later 4,d"),
    ]);
    assert_eq!(changes(""), "update 1, update 2, update 3, insert 4, update 2, delete 3, update 2");
    assert_eq!(
        changes(&format!("--from {} --to {}", at(55), at(110))),
        "delete 3, update 4, insert 4, update 2, delete 3, update 2"
    );
    sandbox.ok("verify");
}

#[test]
fn a_load_that_is_wrong_changes_nothing() {
    let sandbox = three_orders();
    assert_eq!(load(&sandbox, 100, "id,v\n1,a\n2,b\n3,c\n", "").0, 0);
    let before = sandbox.ok("status --json");
    for (second, dump, cause) in [
        (200, "id,v\n1,a\n", "would delete 2 of its 3 rows"),
        (200, "id\n1\n2\n3\n", "has no column \"v\""),
        (200, "id,v\n1,a\n2,b\n2,c\n", "two rows with id=2"),
        (200, "id,v\n1,a\n,b\n", "no value for its key"),
        (200, "id,v\n1,a\n2,b\nx,c\n", "dump: line 4: in column \"id\", \"x\" is not of type bigint"),
        (200, "id,v\n1,a\n2,b\n3\n", "line 4: it has 1 fields, and the header has 2"),
        (200, "id,v\n1,a\n2,b\n3,\"cut sh", "line 4: a quote is not closed"),
        (200, "1,a\n2,b\n", "a header with the key (id)"),
        (200, "{\"id\":1,\"v\":\"a\"}\n{\"id\":2,\"v", "line 2: it is not one JSON object"),
        (200, "", "it is empty"),
        (50, "id,v\n1,a\n2,b\n3,c\n", "before its last load"),
        (4_000_000_000, "id,v\n1,a\n2,b\n3,c\n", "in the future"),
    ] {
        let (status, error) = load(&sandbox, second, dump, "");
        assert!(status == 2 && error.contains(cause), "{dump:?}: {error}");
    }
    assert_eq!(load(&sandbox, 100, "id,v\n1,a\n2,b\n3,c\n", "").0, 0, "the same load again is harmless");
    assert_eq!(sandbox.ok("status --json"), before);
    assert_eq!(load(&sandbox, 200, "id,v\n1,a\n", "--allow-mass-delete").0, 0);
    sandbox.expect(&[(100, "id,v 1,a 2,b 3,c"), (200, "id,v 1,a")]);
}

#[test]
fn dumps_as_people_save_them_load_the_same() {
    let clean = "id,note,total,day,paid,seen\n1,\"\",1234.50,2026-03-21,true,2026-03-21T13:05:00\n2,,0.10,,false,\n3,\"a,\"\"b\"\"\nc\",,,,\n";
    let sandbox = Sandbox::new();
    assert_eq!(load(&sandbox, 1, clean, "--key id").0, 0);
    let types: Vec<_> = sandbox.json("tables --json")[0]["columns"]
        .as_array()
        .unwrap()
        .iter()
        .map(|column| column["type"].clone())
        .collect();
    assert_eq!(types, ["bigint", "text", "decimal(6,2)", "date", "boolean", "timestamp"]);
    let rows = sandbox.rows("snapshot shop.orders");
    assert_eq!((&rows[0]["note"], &rows[1]["note"]), (&json!(""), &json!(null)), "an empty string is no null");

    let german = "Bestellungen;;\r\n\r\nID; Note ;TOTAL;Day;Paid;Seen;\r\n1;\"\";1.234,5;21.03.2026;TRUE;21.03.2026 13:05;\r\n;;;;;;\r\n2;;0,1;;no;NULL;\r\n3;\"a,\"\"b\"\"\nc\";;;;;\r\n";
    let utf16: Vec<u8> =
        format!("\u{feff}{}", german.replace(';', "\t")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    let mut dumps = vec![format!("\u{feff}{german}").into_bytes(), utf16];
    for name in ["own.csv", "own.jsonl", "own.parquet"] {
        sandbox.ok(&format!("snapshot shop.orders -o {name}"));
        dumps.push(std::fs::read(sandbox.path(name)).unwrap());
    }
    // As a data frame library would write it: other widths, units and order.
    let columns: [(_, ArrayRef); 6] = [
        ("seen", Arc::new(TimestampNanosecondArray::from(vec![None, None, Some(1_774_098_300_000_000_000)]))),
        ("id", Arc::new(Int64Array::from(vec![3, 2, 1]))),
        ("note", Arc::new(LargeStringArray::from(vec![Some("a,\"b\"\nc"), None, Some("")]))),
        (
            "total",
            Arc::new(
                Decimal128Array::from(vec![None, Some(100), Some(1_234_500)]).with_precision_and_scale(18, 3).unwrap(),
            ),
        ),
        ("day", Arc::new(LargeStringArray::from(vec![None, None, Some("2026/03/21")]))),
        ("paid", Arc::new(Int64Array::from(vec![None, Some(0), Some(1)]))),
    ];
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let mut foreign = parquet::arrow::ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    foreign.write(&batch).unwrap();
    dumps.push(foreign.into_inner().unwrap());
    for (second, dump) in (2..).zip(dumps) {
        assert_eq!(
            load(&sandbox, second, dump, "").1,
            format!("shop.orders: 3 rows at {}; no difference\n", at(second))
        );
    }
    assert!(
        load(&sandbox, 20, clean.replace("2026-03-21,", "01/02/2026,"), "")
            .1
            .contains("line 2: in column \"day\", \"01/02/2026\" may be")
    );
    assert!(
        load(&sandbox, 20, b"id,note,total,day,paid,seen\n1,caf\xe9,,,,\n", "")
            .1
            .contains("line 2: the text is not UTF-8")
    );
}

#[test]
fn a_load_can_be_a_tables_only_feed_and_change_its_shape() {
    let sandbox = Sandbox::new();
    assert!(load(&sandbox, 10, "id,v\n1,007\n", "").1.contains("give it with --key"));
    assert_eq!(load(&sandbox, 10, "id,v,price\n1,007,1.50\n", "--key id").0, 0);
    assert_eq!(load(&sandbox, 20, "id,v,price,w\n1,007,1234.125,\n2,x,1,5\n", "").0, 0);
    sandbox.expect(&[(10, "id,v,price 1,007,1.50"), (20, "id,v,price,w 1,007,1234.125, 2,x,1.000,5")]);
    assert!(
        sandbox.fails(75, &format!("snapshot shop.orders --at {}", at(15))).contains("it is complete at its loads")
    );
    assert_eq!(sandbox.csv(&format!("snapshot shop.orders --at {} --or-next-load --columns id", at(15))), "id 1 2");
}

#[test]
fn a_load_of_a_table_with_no_key_counts_equal_rows() {
    let sandbox = Sandbox::new();
    sandbox.write("lakewind.toml", "[[table]]\nname = 'shop.orders'\nkey = []");
    assert_eq!(load(&sandbox, 10, "v\na\na\na\nb\n", "").0, 0);
    assert!(load(&sandbox, 20, "v\na\nb\nb\nc\n", "").1.contains("2 inserted, 0 updated, 2 deleted"));
    sandbox.ingest(&[change("d", 30, 1, json!({"v": "b"}))]);
    sandbox.expect(&[(10, "v a a a b"), (20, "v a b b c"), (30, "v a b c")]);
}

#[test]
fn a_load_closes_only_the_gaps_that_ended_before_it() {
    let mut world = World::new();
    world.send("erp.shop.orders", 0, &[put(10, 1, 1, "a"), put(20, 2, 1, "b")]);
    world.settle(&mut world.start());
    world.send(
        "erp.shop.orders",
        0,
        &[put(30, 3, 1, "lost"), put(40, 4, 2, "x"), put(60, 5, 2, "y"), put(99, 6, 3, "z")],
    );
    world.partition("erp.shop.orders", 0).first_offset = 3;
    world.settle(&mut world.start());
    load_into(&world, 35, "id,v\n1,lost\n");
    assert_eq!(world.orders_at(35), "id,v 1,lost");
    assert!(world.orders_at(60).contains("has a gap"));
    load_into(&world, 50, "id,v\n1,lost\n2,x\n");
    assert_eq!(world.orders_at(60), "id,v 1,lost 2,y");
    assert!(world.orders_at(45).contains("has a gap"));
}

#[test]
fn a_topic_made_again_longer_and_a_second_initial_read_are_gaps() {
    let read = |second, pos, id| change("r", second, pos, json!({"id": id, "v": "read"}));
    for is_remade in [true, false] {
        let mut world = World::new();
        world.send("erp.shop.orders", 0, &[read(1, 1, 1), put(10, 2, 2, "a"), put(20, 3, 2, "b")]);
        world.settle(&mut world.start());
        let mut later = vec![put(41, 11, 3, "c"), put(42, 12, 4, "d"), put(43, 13, 5, "e"), put(90, 14, 5, "f")];
        if is_remade {
            world.partition("erp.shop.orders", 0).messages.clear();
        } else {
            later.insert(0, read(40, 10, 2));
        }
        world.send("erp.shop.orders", 0, &later);
        let mut node = world.start();
        node.probe(&world).unwrap();
        assert_eq!(node.read(&world, &("erp.shop.orders".into(), 0), 9).is_err(), is_remade);
        drop(node);
        world.settle(&mut world.start());
        assert_eq!(world.orders_at(15), "id,v 1,read 2,a");
        assert!(world.orders_at(50).contains(if is_remade { "it was made again" } else { "read the table afresh" }));
        assert!(world.ask("shop.orders", Question::Latest).ends_with("3,c 4,d 5,f"), "ingest goes on");
        load_into(&world, 60, "id,v\n2,b\n3,c\n4,d\n5,e\n");
        assert_eq!(world.orders_at(70), "id,v 2,b 3,c 4,d 5,e");
    }
}

#[test]
fn an_operator_adds_and_accepts_a_gap() {
    let sandbox = Sandbox::with(&[put(1, 1, 1, "a"), put(100, 2, 1, "b")]);
    sandbox.ok(&format!("gaps add 'shop.*' --from {} --to {} --reason 'the slot was dropped'", at(10), at(20)));
    sandbox.expect(&[(10, "id,v 1,a")]);
    assert!(sandbox.fails(75, &format!("snapshot shop.orders --at {}", at(50))).contains("the slot was dropped"));
    let gaps = sandbox.json("gaps list --json");
    assert_eq!((&gaps[0]["after"], &gaps[0]["until"]), (&json!(at(10)), &json!(at(20))));
    sandbox.ok(&format!("gaps accept {}", gaps[0]["id"]));
    sandbox.expect(&[(50, "id,v 1,a")]);
    assert_eq!(sandbox.json("gaps list --json"), json!([]));
}

#[test]
fn an_assumed_answer_says_so_and_gives_way_to_evidence() {
    let mut world = World::new();
    world.assume_complete_after = Some(std::time::Duration::from_secs(100));
    world.now = time(1000);
    world.send("erp.shop.orders", 0, &[put(10, 1, 1, "a"), put(20, 2, 1, "b")]);
    let mut node = world.start();
    world.settle(&mut node);
    let summary = |world: &World, second, pin| {
        let request = Request { pin, ..Request::new("shop.orders", Question::At(at(second))) };
        Answer::prepare(&world.lake, &world.config, &request, &|| false).map(|answer| answer.summary)
    };
    assert!(!summary(&world, 10, None).unwrap().assumed);
    let assumed = summary(&world, 500, None).unwrap();
    assert!(assumed.assumed && assumed.complete && assumed.complete_through < Some(time(1000)));
    assert!(summary(&world, 990, None).is_err());
    world.send("erp.shop.orders", 0, &[put(400, 3, 1, "late"), put(600, 4, 2, "x")]);
    world.settle(&mut node);
    assert_eq!(world.orders_at(500), "id,v 1,late");
    assert!(!summary(&world, 500, None).unwrap().assumed);
    assert!(summary(&world, 500, Some(assumed.pin)).unwrap().assumed);
}

#[test]
fn verify_finds_a_damaged_file() {
    let sandbox = three_orders();
    sandbox.ok("compact");
    sandbox.ok("verify 'shop.*'");
    let folder = sandbox.path("lakewind-data/tables/shop.orders/log/_date=2026-03-01");
    std::fs::read_dir(folder).unwrap().for_each(|file| std::fs::write(file.unwrap().path(), "PAR1").unwrap());
    let error = sandbox.fails(1, "verify");
    assert!(error.contains("shop.orders: log/_date=2026-03-01/") && error.contains("1 table damaged"), "{error}");
}

#[test]
fn a_first_load_does_not_guess_at_what_is_ambiguous() {
    let sandbox = Sandbox::new();
    let load = format!("load shop.orders --from dump.csv --key id --at {}", at(1));
    for (dump, problem) in [
        ("id;n;price\n1;3;1,50\n2;1.200;2,25\n", "line 3: in column \"n\", \"1.200\" may have a decimal point or"),
        ("id,n\n1,3\n2,\"1,200\"\n", "line 3: in column \"n\", \"1,200\" may have a decimal comma"),
        ("id,day\n1,01/02/2026\n", "may be 2026-02-01 or 2026-01-02"),
        ("id,n\n1,3\nTotal,3\n", "line 3: in column \"id\", \"Total\" is not"),
    ] {
        sandbox.write("dump.csv", dump);
        let refusal = sandbox.fails(2, &load);
        assert!(refusal.contains(problem), "{refusal}");
    }
    sandbox.write("dump.csv", "id;n;kg;code\n1;NULL;1.200;NA\n2;4;0.125;NA\n");
    sandbox.ok(&load);
    assert_eq!(sandbox.csv("snapshot shop.orders --where 'n is null'"), "id,n,kg,code 1,,1.200,NA");
    sandbox.write("dump.csv", "\"id\",\"n\",\"m\"\n\"1\",\"\", \n\"2\",\"10\", 9 \n");
    sandbox.ok(&format!("load quoted --from dump.csv --key id --at {}", at(1)));
    assert_eq!(sandbox.csv("snapshot quoted --where 'n is null or n > m'"), "id,n,m 1,, 2,10,9");
}

#[test]
fn a_csv_snapshot_loads_back_unchanged() {
    let sandbox = Sandbox::with(&[put(1, 1, 1, "\\N"), put(1, 2, 2, ""), put(1, 3, 3, serde_json::Value::Null)]);
    sandbox.ok("snapshot shop.orders -o dump.csv");
    assert!(sandbox.run(&format!("load shop.orders --from dump.csv --at {}", at(2))).stderr.contains("no difference"));
    sandbox.write("lakewind.toml", "[[table]]\nname = 'bag'\nkey = []");
    sandbox.write("dump.csv", "a,b\n1,2\n,\n");
    assert!(sandbox.fails(2, &format!("load bag --from dump.csv --at {}", at(2))).contains("line 3: with no key"));
}

#[test]
fn accepting_a_gap_does_not_accept_a_longer_one() {
    let sandbox = Sandbox::with(&[put(1, 1, 1, "a"), put(60, 2, 1, "b")]);
    let add = |to| sandbox.ok(&format!("gaps add shop.orders --from {} --to {}", at(10), at(to)));
    add(20);
    sandbox.ok(&format!("gaps accept {}", sandbox.json("gaps list --json")[0]["id"]));
    add(40);
    sandbox.fails(75, &format!("snapshot shop.orders --at {}", at(30)));
}
