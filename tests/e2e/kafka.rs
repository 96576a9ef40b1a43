//! The binary against librdkafka's mock cluster.

use serde_json::Value;

use crate::support::broker::Broker;
use crate::support::eventually;
use crate::support::message::*;
use crate::support::sandbox::Sandbox;

fn table(sandbox: &Sandbox, name: &str) -> Option<Value> {
    let tables: Value = serde_json::from_slice(&sandbox.run("tables --json").stdout).ok()?;
    tables.as_array()?.iter().find(|table| table["name"] == name).cloned()
}

fn orders_at(sandbox: &Sandbox, second: i64) -> String {
    sandbox.csv(&format!("snapshot shop.orders --at {} --wait 90s", at(second)))
}

#[test]
fn every_codec_is_read_and_a_second_run_adds_nothing() {
    let broker = Broker::new(1, &[("erp.shop.orders", 5)]);
    for (codec, id) in ["none", "gzip", "snappy", "lz4", "zstd"].into_iter().zip(0..) {
        broker.sender(codec).send(
            "erp.shop.orders",
            id as i32,
            &(0..20).map(|step| put(step, id * 100 + step + 1, id, codec)).collect::<Vec<_>>(),
        );
    }
    let sandbox = Sandbox::new();
    let ingest = format!(
        "ingest --format debezium --brokers {} --topic erp.shop.orders --until-end --settle 1s",
        broker.address()
    );
    assert!(sandbox.run(&ingest).stderr.ends_with(": 100 changes\n"));
    assert_eq!(
        sandbox.csv(&format!("snapshot shop.orders --at {}", at(17))),
        "id,v 0,none 1,gzip 2,snappy 3,lz4 4,zstd"
    );
    assert!(sandbox.run(&ingest).stderr.ends_with(": 0 changes\n"));
    assert!(sandbox.fails(1, &ingest.replace("erp.shop", "typo")).contains("no topic matches typo.orders"));
    assert!(sandbox.fails(2, &format!("{ingest} -X enable.auto.commit=true")).contains("cannot be set"));
}

#[test]
fn transaction_markers_are_no_gap_and_no_hang() {
    let (broker, sandbox) = (Broker::new(1, &[("orders", 1)]), Sandbox::new());
    for second in [10, 60] {
        broker.sender("none").send("orders", 0, &[put(second, second, 1, second)]);
        broker.append_commit_marker("orders");
    }
    sandbox
        .ok(&format!("ingest --format debezium --brokers {} --topic orders --until-end --settle 1s", broker.address()));
    assert_eq!(sandbox.json("status --json")["sources"][0]["partitions"][0]["next_offset"], 4);
    sandbox.expect(&[(50, "id,v 1,10")]);
}

#[test]
fn offsets_that_expire_unread_are_a_gap_until_it_is_accepted() {
    let (broker, sandbox) = (Broker::new(1, &[("orders", 1)]), Sandbox::new());
    let ingest =
        format!("ingest --format debezium --brokers {} --topic orders --until-end --settle 0s", broker.address());
    let sender = broker.sender("none");
    sender.send("orders", 0, &[put(1, 1, 1, "a"), put(9, 9, 2, "b")]);
    sandbox.ok(&ingest);
    // The mock keeps 5 MiB of a partition.
    (10..20).for_each(|second| sender.send("orders", 0, &[put(second, second, 3, "x".repeat(900_000))]));
    sandbox.ok(&ingest);
    let late = format!("snapshot shop.orders --columns id --at {}", at(18));
    sandbox.expect(&[(8, "id,v 1,a")]);
    assert!(sandbox.fails(75, &late).contains("were gone before they were read"));
    sandbox.ok(&format!("gaps accept {}", sandbox.json("tables --json")[0]["gaps"][0]["id"]));
    assert_eq!(sandbox.csv(&late), "id 1 2 3");
}

#[test]
fn serve_finds_new_topics_compacts_and_stops_cleanly() {
    let broker = Broker::new(1, &[("erp.shop.orders", 2), ("unrelated", 1)]);
    let (sandbox, sender) = (Sandbox::new(), broker.sender("none"));
    sandbox.write("lakewind.toml", broker.config());
    let (mut server, _) = sandbox.serve();
    sender.send("unrelated", 0, &[put(1, 1, 9, "not ours")]);
    for id in 1..=3 {
        sender.send("erp.shop.orders", id as i32 % 2, &[put(id, id, id, "a")]);
        eventually("the change is stored", || table(&sandbox, "shop.orders").filter(|table| table["changes"] == id));
    }
    broker.cluster.create_topic("erp.shop.carts", 1, 1).unwrap();
    sender.send("erp.shop.carts", 0, &[put(DAY + 60, 9, 1, "x").source("table", "carts")]);
    assert_eq!(orders_at(&sandbox, DAY), "id,v 1,a 2,a 3,a");
    sender.send("erp.shop.orders", 0, &[put(DAY + 70, 10, 1, "b")]);
    eventually("the first day is one file", || {
        table(&sandbox, "shop.orders").filter(|table| table["changes"] == 4 && table["files"] == 2)
    });
    server.signal("TERM");
    assert_eq!(server.wait(), Some(0));
    assert_eq!(sandbox.json("status --json")["sources"][0]["running"], false);
}

#[test]
fn a_partition_whose_leader_is_down_holds_the_answer_back() {
    let broker = Broker::new(2, &[("erp.shop.orders", 2)]);
    (0..2).for_each(|partition| {
        broker.cluster.partition_leader("erp.shop.orders", partition, Some(partition + 1)).unwrap()
    });
    let (sandbox, sender) = (Sandbox::new(), broker.sender("none"));
    sender.send("erp.shop.orders", 1, &[put(20, 2, 2, "b")]);
    sender.send("erp.shop.orders", 0, &[put(10, 1, 1, "a"), put(90, 3, 3, "c")]);
    broker.cluster.broker_down(2).unwrap();
    sandbox.write("lakewind.toml", broker.config());
    let _server = sandbox.serve();
    eventually("the refusal names the partition", || {
        let outcome = sandbox.run(&format!("snapshot shop.orders --at {}", at(30)));
        assert_ne!(outcome.status, 0);
        outcome.stderr.contains("the leader of erp.shop.orders/1 does not answer").then_some(())
    });
    broker.cluster.broker_up(2).unwrap();
    assert_eq!(orders_at(&sandbox, 30), "id,v 1,a 2,b");
}

#[test]
fn a_standby_takes_over_from_a_frozen_node() {
    let broker = Broker::new(1, &[("erp.shop.orders", 1)]);
    let (sandbox, sender) = (Sandbox::new(), broker.sender("none"));
    sandbox.write("lakewind.toml", broker.config());
    let first = sandbox.spawn("serve --roles ingest");
    sender.send("erp.shop.orders", 0, &[put(10, 1, 1, "a"), put(20, 2, 2, "b")]);
    orders_at(&sandbox, 10);
    first.signal("STOP");
    let _second = sandbox.spawn("serve --roles ingest");
    sender.send("erp.shop.orders", 0, &[put(30, 3, 1, "c"), put(40, 4, 3, "d")]);
    assert_eq!(orders_at(&sandbox, 30), "id,v 1,c 2,b");
    first.signal("CONT");
    eventually("the first node gives way", || first.log().contains("taken the source over").then_some(()));
    assert_eq!(table(&sandbox, "shop.orders").unwrap()["changes"], 4);
}

#[test]
fn a_replayed_event_with_no_time_is_not_dated_1970() {
    let (broker, sandbox) = (Broker::new(1, &[("clicks", 1)]), Sandbox::new());
    broker.sender("none").send(
        "clicks",
        0,
        &[Message { value: serde_json::json!({"page": "home"}), ..put(1, 1, 1, "a") }],
    );
    sandbox.write("lakewind.toml", "[[table]]\nname = '*'\ntypes = { page = 'int' }");
    sandbox.ok(&format!("ingest --format json --brokers {} --topic clicks --until-end --settle 1s", broker.address()));
    assert!(sandbox.ok("dead-letters list").contains("home"));
    sandbox.write("lakewind.toml", "");
    sandbox.ok("dead-letters replay");
    let changes = sandbox.rows("changes clicks");
    assert!(changes.len() == 1 && changes[0]["_ts"].as_str() > Some("2025"), "{changes:?}");
}
