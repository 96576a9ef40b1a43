//! Several nodes on one lake, and what an operator does to a running one.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use lakewind_config::Config;
use lakewind_ingest::{KafkaIngest, Settings, Until};
use lakewind_lake::{Lake, Store};
use lakewind_snapshot::Question;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::external::{on_s3, read_delta};
use crate::http::get;
use crate::support::broker::{Broker, Sender};
use crate::support::eventually;
use crate::support::faults::Fault;
use crate::support::feed::World;
use crate::support::message::*;
use crate::support::sandbox::{Process, Sandbox};

/// Each source reads the topic of its name, into the table `NAME.orders`.
const SOURCES: [&str; 3] = ["east", "north", "west"];

fn broker() -> Broker {
    Broker::new(1, &SOURCES.map(|topic| (topic, 2)))
}

fn config(broker: &Broker, sources: &[&str]) -> String {
    let source = |name| broker.config().replace("'shop'", &format!("'{name}'")).replace(r"^erp\.", name);
    sources.iter().copied().map(source).collect()
}

fn order(source: &str, second: i64, position: i64, id: i64) -> Message {
    put(second, position, id, second).source("db", source).source("name", source)
}

fn status(sandbox: &Sandbox) -> Value {
    serde_json::from_slice(&sandbox.run("status --json").stdout).unwrap_or_default()
}

fn changes(sandbox: &Sandbox, source: &str) -> u64 {
    let tables: Value = serde_json::from_slice(&sandbox.run("tables --json").stdout).unwrap_or_default();
    let own = tables.as_array().into_iter().flatten().find(|table| table["name"] == format!("{source}.orders"));
    own.map_or(0, |table| table["changes"].as_u64().unwrap())
}

#[track_caller]
fn await_changes(sandbox: &Sandbox, source: &str, count: u64) {
    eventually(&format!("{source} has {count} changes"), || (changes(sandbox, source) == count).then_some(()));
}

/// Waits until the live nodes own so many sources each, the fewest first.
#[track_caller]
fn await_shares(sandbox: &Sandbox, shares: &[usize]) {
    eventually(&format!("the nodes own {shares:?} sources"), || {
        let nodes = status(sandbox)["nodes"].as_array()?.clone();
        let mut owned: Vec<_> = nodes.iter().map(|node| node["sources"].as_array().unwrap().len()).collect();
        owned.sort_unstable();
        (owned == shares).then_some(())
    });
}

#[test]
fn sources_spread_over_the_nodes_and_return_when_one_stops() {
    let (broker, sandbox) = (broker(), Sandbox::new());
    sandbox.write("lakewind.toml", config(&broker, &SOURCES));
    let mut first = sandbox.spawn("serve --roles ingest");
    await_shares(&sandbox, &[3]);
    let _second = sandbox.spawn("serve --roles ingest");
    await_shares(&sandbox, &[1, 2]);
    first.signal("TERM");
    assert_eq!(first.wait(), Some(0));
    await_shares(&sandbox, &[3]);
    for source in SOURCES {
        broker.sender("none").send(source, 0, &[order(source, 1, 1, 1)]);
        await_changes(&sandbox, source, 1);
    }
}

#[test]
#[ignore = "needs MinIO and Python's deltalake"]
fn three_nodes_that_are_killed_and_frozen_store_each_message_once() {
    let ((sandbox, lake), broker) = (on_s3(), broker());
    sandbox.write("lakewind.toml", config(&broker, &SOURCES));
    let start = |index: usize| {
        // With a temporary folder of its own, a node cannot tell that another has died, as on another machine.
        let mut machine = Sandbox::new();
        machine.env.clone_from(&sandbox.env);
        machine.write("lakewind.toml", sandbox.read("lakewind.toml"));
        let roles = ["ingest,maintain", "ingest,maintain", "ingest"][index];
        (machine.spawn(&format!("serve --roles {roles}")), machine)
    };
    let mut nodes: Vec<(Process, Sandbox)> = (0..3).map(start).collect();
    let (address, done) = (broker.address(), CancellationToken::new());
    let rounds = std::thread::scope(|scope| {
        let load = scope.spawn(|| {
            let sender = Sender::new(&address, "zstd");
            let rounds = (0..).take_while(|_| !done.is_cancelled()).map(|round| {
                for (source, partition) in SOURCES.into_iter().flat_map(|source| [(source, 0), (source, 1)]) {
                    let row = |id| order(source, round * 60, round * 10 + id + 1, id);
                    sender.send(source, partition, &[0, 1].map(|id| row(i64::from(partition) * 2 + id)));
                }
                std::thread::sleep(Duration::from_millis(50));
            });
            rounds.count() as i64
        });
        let _ends_the_load = done.clone().drop_guard();
        let all_move_on = || {
            for source in SOURCES {
                let before = changes(&sandbox, source);
                eventually(&format!("{source} moves on"), || (changes(&sandbox, source) > before).then_some(()));
            }
        };
        for (victim, signal) in [(0, "STOP"), (1, "KILL"), (2, "STOP"), (0, "KILL")] {
            await_shares(&sandbox, &[1, 1, 1]);
            all_move_on();
            nodes[victim].0.signal(signal);
            let struck = std::time::Instant::now();
            await_shares(&sandbox, &[1, 2]);
            println!("taken over {:?} after {signal}", struck.elapsed());
            all_move_on();
            match signal {
                "STOP" => nodes[victim].0.signal("CONT"),
                _ => nodes[victim] = start(victim),
            }
        }
        await_shares(&sandbox, &[1, 1, 1]);
        done.cancel();
        load.join().unwrap()
    });
    for source in SOURCES {
        let (second, last) = ((rounds - 2) * 60, rounds * 2);
        let rows = sandbox.rows(&format!("snapshot {source}.orders --at {} --wait 90s", at(second)));
        assert_eq!(rows, (0..4).map(|id| json!({"id": id, "v": second})).collect::<Vec<_>>());
        await_changes(&sandbox, source, last as u64 * 2);
        let mut places =
            read_delta(&sandbox, &format!("{lake}/tables/{source}.orders/log"), &["_partition", "_offset"]);
        places.sort_by_key(|place| (place[0].as_i64(), place[1].as_i64()));
        let sent = (0..2).flat_map(|partition| (0..last).map(move |offset| json!([partition, offset])));
        assert!(places.into_iter().eq(sent), "{source}");
    }
}

#[test]
fn a_changed_configuration_is_taken_up_and_a_wrong_one_is_not() {
    let (broker, sandbox) = (broker(), Sandbox::new());
    let sender = broker.sender("none");
    SOURCES.iter().for_each(|source| sender.send(source, 0, &[order(source, 1, 1, 1)]));
    sandbox.write("lakewind.toml", config(&broker, &["east"]));
    let (server, _) = sandbox.serve();
    await_changes(&sandbox, "east", 1);
    sandbox.write("lakewind.toml", config(&broker, &["east", "west"]));
    await_changes(&sandbox, "west", 1);

    sandbox.write("lakewind.toml", "memroy = '1GiB'");
    eventually("the mistake is logged", || server.log().contains("memroy").then_some(()));
    sandbox.write("lakewind.toml", "[[view]]\nname = 'broken'\nsql = 'selec 1'");
    eventually("so is SQL that is wrong", || server.log().contains("in the view broken").then_some(()));
    sandbox.write("empty.toml", "");
    sender.send("west", 0, &[order("west", 20, 2, 2), order("west", 40, 3, 3)]);
    assert_eq!(sandbox.csv(&format!("snapshot west.orders -c empty.toml --at {} --wait 90s", at(20))), "id,v 1,1 2,20");
}

#[test]
fn a_paused_source_or_table_stands_still_and_then_catches_up() {
    for (paused, reason) in [("--source east", "is not being ingested"), ("east.orders", "paused")] {
        let (broker, sandbox) = (broker(), Sandbox::new());
        let sender = broker.sender("none");
        let send = |source, step| sender.send(source, 0, &[order(source, step * 10, step * 10, step)]);
        sandbox.write("lakewind.toml", config(&broker, &["east", "west"]));
        let _server = sandbox.spawn("serve --roles ingest");
        sender.send("east", 0, &[order("east", 10, 1, 1), order("east", 15, 2, 1).source("table", "heartbeat")]);
        sandbox.ok(&format!("snapshot east.orders --at {} --wait 90s", at(10)));
        sandbox.ok(&format!("pause {paused}"));
        let is_read = paused == "east.orders";
        eventually("the pause holds", || (status(&sandbox)["sources"][0]["running"] == is_read).then_some(()));
        assert!(sandbox.ok("status").contains("paused"));
        for step in 1..=3 {
            send("east", step + 1);
            send("west", step);
            await_changes(&sandbox, "west", step as u64);
        }
        assert_eq!(sandbox.csv("snapshot east.orders"), "id,v 1,10", "{paused}");
        let refusal = sandbox.fails(75, &format!("snapshot east.orders --at {}", at(30)));
        assert!(refusal.contains(reason), "{refusal}");
        sandbox.ok(&format!("resume {paused}"));
        assert_eq!(sandbox.csv(&format!("snapshot east.orders --at {} --wait 90s", at(30))), "id,v 1,10 2,20 3,30");
    }
}

#[test]
fn a_failing_source_shows_its_trouble_and_stops_no_other() {
    let (broker, down, sandbox) = (broker(), broker(), Sandbox::new());
    down.sender("none").send("west", 0, &[order("west", 1, 1, 1)]);
    down.cluster.broker_down(1).unwrap();
    sandbox.write("lakewind.toml", config(&broker, &["east"]) + &config(&down, &["west"]));
    let _server = sandbox.serve();
    eventually("the trouble shows", || {
        let sources = status(&sandbox)["sources"].as_array()?.clone();
        sources.iter().find(|own| own["name"] == "west")?["trouble"].as_str()?.contains(&down.address()).then_some(())
    });
    broker.sender("none").send("east", 0, &[order("east", 1, 1, 1)]);
    await_changes(&sandbox, "east", 1);
    down.cluster.broker_up(1).unwrap();
    await_changes(&sandbox, "west", 1);
}

#[test]
fn a_store_outage_is_ridden_out() {
    let (broker, world) = (Broker::new(1, &[("erp.shop.orders", 1)]), World::new());
    let (is_down, refused) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicUsize::new(0)));
    let store = world.store.through({
        let (is_down, refused) = (is_down.clone(), refused.clone());
        move |_, _| {
            is_down.load(Ordering::SeqCst).then(|| refused.fetch_add(1, Ordering::SeqCst)).map(|_| Fault::Refusal)
        }
    });
    let (lake, config) =
        (Lake::create_in(Store::new(store)).unwrap(), Config::parse(&broker.config(), |_| None).unwrap());
    let (source, stop, sender) = (&config.sources[0], CancellationToken::new(), broker.sender("none"));
    let await_rows = |rows| eventually(rows, || (world.ask("shop.orders", Question::Latest) == rows).then_some(()));
    std::thread::scope(|scope| {
        let _ends_the_ingest = stop.clone().drop_guard();
        scope.spawn(|| {
            let settings = Settings::new(&config, source.decoding()).unwrap();
            let (lake, stop) = (&lake, &stop);
            KafkaIngest { lake, source, settings, until: Until::Stopped, stop, on_progress: &|_, _| {} }.run().unwrap()
        });
        sender.send("erp.shop.orders", 0, &[put(1, 1, 1, "a")]);
        await_rows("id,v 1,a");
        is_down.store(true, Ordering::SeqCst);
        sender.send("erp.shop.orders", 0, &[put(2, 2, 2, "b")]);
        eventually("it has tried again", || (refused.load(Ordering::SeqCst) > 4).then_some(()));
        is_down.store(false, Ordering::SeqCst);
        await_rows("id,v 1,a 2,b");
    });
    assert_eq!(world.stored_places(), [0, 1].map(|offset| format!("shop/erp.shop.orders,0,{offset}")));
}

#[test]
fn check_names_what_fails() {
    let (broker, sandbox) = (broker(), Sandbox::with(&[put(1, 1, 1, "a")]));
    let check = |config: &str| {
        sandbox.write("lakewind.toml", config);
        let outcome = sandbox.run("check");
        (outcome.status, String::from_utf8(outcome.stdout).unwrap() + &outcome.stderr)
    };
    let east = config(&broker, &["east"]);
    assert_eq!(check(&east).0, 0);
    // It answers every connection by closing it.
    let database = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = database.local_addr().unwrap();
    std::thread::spawn(move || database.incoming().for_each(drop));
    let fallback = format!("{east}fallback = {{ url = 'postgres://reader:testsecret@{address}/shop', after = '15m' }}");
    sandbox.write("occupied", "");
    for (config, cause) in [
        (format!("lake = 'occupied/lake'\n{east}"), "occupied/lake"),
        (config(&broker, &["south"]).replace("['south']", "['^south']"), "south"),
        (fallback, &address.to_string()),
    ] {
        let (status, report) = check(&config);
        assert!(status == 1 && report.contains(cause) && !report.contains("testsecret"), "{status}: {report}");
    }
    let (status, report) = check("memroy = '1GiB'");
    assert!(status != 0 && report.contains("memroy"), "{report}");
    broker.cluster.broker_down(1).unwrap();
    let (status, report) = check(&east);
    assert!(status == 1 && report.contains(&broker.address()), "{report}");
}

#[test]
fn logs_can_be_json_and_metrics_count_store_requests() {
    let mut sandbox = Sandbox::with(&[put(1, 1, 1, "a")]);
    sandbox.env.push(("LAKEWIND_LOG_FORMAT".into(), "json".into()));
    let server = sandbox.spawn("serve --roles api --listen 127.0.0.1:0");
    let url = server.url().split('"').next().unwrap().to_string();
    let gets = || {
        let metrics = get(&format!("{url}/metrics")).text().unwrap();
        let count = metrics.lines().find_map(|line| line.strip_prefix("lakewind_store_requests_total{kind=\"get\"} "));
        count.unwrap_or_else(|| panic!("{metrics}")).parse::<u64>().unwrap()
    };
    let before = gets();
    assert_eq!(get(&format!("{url}/v1/tables/shop.orders/snapshot")).status(), 200);
    assert!(gets() > before);
    for line in server.log().lines() {
        let entry: Value = serde_json::from_str(line).unwrap();
        assert!(entry["level"].is_string() && entry["timestamp"].is_string(), "{line}");
    }
}

/// Sends a request, and reads none of the answer.
fn stall(url: &str, path: &str) -> TcpStream {
    let host = url.trim_start_matches("http://");
    let mut connection = TcpStream::connect(host).unwrap();
    write!(connection, "GET {path} HTTP/1.1\r\nhost: {host}\r\n\r\n").unwrap();
    connection
}

#[test]
fn reads_past_the_memory_budget_get_503() {
    // Too much for the buffers, so a download that nobody reads keeps its share.
    let wide = "x".repeat(100_000);
    let sandbox = Sandbox::with(&(1..=300).map(|id| put(1, id, id, wide.as_str())).collect::<Vec<_>>());
    sandbox.write("lakewind.toml", "memory = '64MiB'");
    let server = sandbox.spawn("serve --roles api --listen 127.0.0.1:0");
    let (url, path) = (server.url(), "/v1/tables/shop.orders/snapshot");
    let mut stalled = Vec::new();
    let refusal = (0..20).find_map(|_| {
        let (mut connection, mut head) = (stall(&url, path), [0; 12]);
        connection.read_exact(&mut head).unwrap();
        stalled.push(connection);
        (!head.ends_with(b"200")).then_some(head)
    });
    assert_eq!(refusal.as_ref(), Some(b"HTTP/1.1 503"));
    assert_eq!(get(&format!("{url}/healthz")).status(), 200);
    drop(stalled);
    eventually("reads are let in again", || (get(&format!("{url}{path}?columns=id")).status() == 200).then_some(()));
}

#[test]
fn too_many_requests_at_once_get_429() {
    let sandbox = Sandbox::with(&[put(1, 1, 1, "a")]);
    let server = sandbox.spawn("serve --roles api --listen 127.0.0.1:0");
    let (url, path) = (server.url(), "/v1/tables/shop.orders/snapshot");
    let waiting: Vec<_> = (0..410).map(|_| stall(&url, &format!("{path}?day=2026-03-01&wait=5m"))).collect();
    let refusal =
        eventually("it refuses", || Some(get(&format!("{url}{path}"))).filter(|answer| answer.status() == 429));
    assert!(refusal.headers().contains_key("Retry-After"));
    assert_eq!(get(&format!("{url}/healthz")).status(), 200);
    drop(waiting);
    eventually("reads are let in again", || (get(&format!("{url}{path}")).status() == 200).then_some(()));
}

#[test]
fn a_node_without_the_api_role_answers_only_probes() {
    let sandbox = Sandbox::with(&[put(1, 1, 1, "a")]);
    let node = sandbox.spawn("serve --roles maintain --listen 127.0.0.1:0");
    let statuses =
        ["healthz", "readyz", "metrics", "v1/tables"].map(|path| get(&format!("{}/{path}", node.url())).status());
    assert_eq!(statuses, [200, 200, 200, 404]);
}
