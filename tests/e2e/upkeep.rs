//! Clean-up and retention, what they mean for readers, and what the store is asked for.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use lakewind_compaction::{Compactor, Effort};
use lakewind_config::Config;
use lakewind_lake::{Error, Lake, SourceTime, Store, Table};
use lakewind_snapshot::{Answer, OutputFormat, Question, Request, Start, consumers};
use serde_json::{Value, json};

use crate::http::get;
use crate::support::faults::{Fault, FaultyStore, Kind};
use crate::support::feed::{Node, World};
use crate::support::message::*;
use crate::support::sandbox::Sandbox;

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);

fn compactor(world: &World) -> Compactor<'_> {
    Compactor { lake: &world.lake, config: &world.config, stopped: &|| false, on_progress: &|_| {} }
}

fn orders(world: &World) -> Table {
    world.lake.tables().unwrap().remove(0)
}

fn clean_after(world: &World, span: Duration) {
    compactor(world).clean(&mut orders(world), SourceTime::now().plus(span)).unwrap();
}

fn stored(world: &World, part: &str) -> Vec<String> {
    world.store.paths().into_iter().filter(|path| path.contains(part)).collect()
}

/// Stores each message in a commit of its own.
fn commit_each(world: &mut World, node: &mut Node, messages: impl IntoIterator<Item = Message>) {
    for message in messages {
        world.send("orders", 0, &[message]);
        node.probe(world).unwrap();
        node.read(world, &("orders".into(), 0), usize::MAX).unwrap();
        node.stream.commit(world.now).unwrap();
    }
}

fn world_of(messages: impl IntoIterator<Item = Message>) -> (World, Node) {
    let mut world = World::new();
    let mut node = world.start();
    commit_each(&mut world, &mut node, messages);
    world.settle(&mut node);
    (world, node)
}

fn three_commits() -> (World, Node) {
    world_of([put(1, 1, 1, "a"), put(2, 2, 2, "b"), put(100, 3, 1, "c")])
}

fn summary(sandbox: &Sandbox, line: &str) -> Value {
    sandbox.ok(&format!("{line} --summary summary"));
    serde_json::from_str(&sandbox.read("summary")).unwrap()
}

fn files_of_day(sandbox: &Sandbox, day: &str) -> usize {
    std::fs::read_dir(sandbox.path(&format!("lakewind-data/tables/shop.orders/log/_date={day}")))
        .map_or(0, Iterator::count)
}

#[test]
fn replaced_files_go_after_an_hour_and_orphans_after_a_week() {
    let (mut world, mut node) = three_commits();
    world.compact(Effort::Full);
    world.send("orders", 0, &[put(200, 4, 3, "orphaned")]);
    node.read(&world, &("orders".into(), 0), 1).unwrap();
    world.store.plan("_delta_log", Fault::Crash);
    node.stream.commit(world.now).unwrap_err();
    world.store.recover();
    for (span, files) in [(59 * MINUTE, 5), (61 * MINUTE, 2), (167 * HOUR, 2), (169 * HOUR, 1)] {
        clean_after(&world, span);
        assert_eq!(stored(&world, "_date=").len(), files, "after {span:?}");
        assert_eq!(world.orders_at(50), "id,v 1,a 2,b");
    }
}

#[test]
fn purging_leaves_only_the_live_files() {
    let sandbox = Sandbox::new();
    (1..=3).for_each(|id| sandbox.ingest(&[put(id, id, id, "a")]));
    sandbox.ok("compact");
    assert_eq!(files_of_day(&sandbox, "2026-03-01"), 4);
    sandbox.ok("compact --purge");
    assert_eq!(files_of_day(&sandbox, "2026-03-01"), 1);
    sandbox.expect(&[(2, "id,v 1,a 2,a")]);
}

#[test]
fn old_entries_go_and_a_writer_that_slept_through_it_has_not_committed() {
    let (mut world, mut node) = three_commits();
    let mut sleeper = orders(&world);
    commit_each(&mut world, &mut node, (101..420).map(|second| put(second, second, 1, second)));
    world.settle(&mut node);
    let entries = || stored(&world, "_delta_log").iter().filter(|path| path.ends_with(".json")).count();
    clean_after(&world, 9 * MINUTE);
    assert_eq!((entries(), stored(&world, ".checkpoint.").len()), (322, 3));
    clean_after(&world, 11 * MINUTE);
    assert!((122..=123).contains(&entries()), "{} entries", entries());
    assert_eq!(stored(&world, ".checkpoint.").len(), 2);

    let amended = sleeper.amend(|schema| schema.key = vec!["v".into()]);
    world.lake = Lake::create_in(Store::new(world.store.clone())).unwrap();
    assert_eq!(amended.is_ok(), orders(&world).schema().key == ["v"], "{amended:?}");
    assert_eq!(world.stored_places().len(), 322);
}

#[test]
fn bases_are_thinned_to_about_the_size_of_the_log() {
    let (mut world, mut node) = world_of([]);
    let text = |seed| {
        std::iter::repeat_with({
            let mut random = fastrand::Rng::with_seed(seed);
            move || random.alphanumeric()
        })
    };
    // Small changes to wide rows, so that each day's base outweighs the day's changes.
    let wide = |id: i64| put(0, id + 1, id, text(id as u64).take(40_000).collect::<String>());
    commit_each(&mut world, &mut node, (0..4).map(wide));
    for day in 1..=12 {
        commit_each(&mut world, &mut node, (0..5).map(|step| put(day * DAY + step, day * 100 + step, 9, day)));
        world.compact(Effort::Full);
    }
    world.settle(&mut node);
    // Thinning marks a base, and a later round deletes it.
    [2, 4].into_iter().for_each(|hours| clean_after(&world, hours * HOUR));
    let store = Store::new(world.store.clone());
    let bytes = |part| stored(&world, part).iter().map(|path| store.get(path).unwrap().unwrap().len()).sum::<usize>();
    let (bases, log) = (bytes("/bases/"), bytes("_date="));
    assert!(0 < bases && bases <= log * 3 / 2, "{bases} bytes of bases, for {log} of log");
    (1..12).for_each(|day| assert!(world.orders_at(day * DAY + 9).ends_with(&format!(" 9,{day}"))));
}

#[test]
fn retention_expires_what_is_older_and_changes_nothing_later() {
    // The binary reads the real clock.
    let today = (SourceTime::now().0 - time(0).0) / 1_000_000;
    let ago = |days: i64| today - days * DAY;
    let sandbox = Sandbox::with(&[put(ago(50), 1, 1, "a"), put(ago(50), 2, 2, "b"), put(ago(50), 3, 3, "c")]);
    let (pin, cursor) = (
        summary(&sandbox, "snapshot shop.orders")["pin"].clone(),
        summary(&sandbox, "changes shop.orders")["cursor"].clone(),
    );
    sandbox.ingest(&[put(ago(45), 4, 1, "d"), delete(ago(40), 5, 2)]);
    sandbox.ingest(&[put(ago(20), 6, 4, "e")]);
    let later_cursor = summary(&sandbox, "changes shop.orders")["cursor"].clone();
    sandbox.ingest(&[put(ago(10), 7, 3, "f")]);
    sandbox.write("lakewind.toml", "[[table]]\nname = 'shop.*'\nretain = '30d'");
    sandbox.ok("compact --purge");
    sandbox.expect(&[(ago(29), "id,v 1,d 3,c"), (ago(20), "id,v 1,d 3,c 4,e"), (ago(10), "id,v 1,d 3,f 4,e")]);
    assert_eq!(sandbox.rows(&format!("changes shop.orders --after {later_cursor}")).len(), 1);
    assert_eq!(files_of_day(&sandbox, &at(ago(50))[..10]), 0);
    let (_server, url) = sandbox.serve();
    for (command, options) in [
        ("snapshot", vec![("at", at(ago(46)))]),
        ("snapshot", vec![("pin", pin.as_str().unwrap().into())]),
        ("changes", vec![("after", cursor.as_str().unwrap().into())]),
        ("changes", vec![("from", at(ago(46))), ("to", at(ago(10)))]),
    ] {
        let flags: String = options.iter().map(|(name, value)| format!(" --{name} {value}")).collect();
        let query: String = options.iter().map(|(name, value)| format!("{name}={value}&")).collect();
        assert!(sandbox.fails(1, &format!("{command} shop.orders{flags}")).contains("shop.orders"));
        assert_eq!(get(&format!("{url}/v1/tables/shop.orders/{command}?{query}")).status(), 410, "{query}");
    }
}

#[test]
fn retention_drops_the_old_events_of_an_append_only_table() {
    let sandbox = Sandbox::new();
    let event = |days: u32| json!({"at": SourceTime::now().minus(days * 24 * HOUR).to_string(), "days": days});
    sandbox.write("events", [50, 40, 20, 10].map(|days| format!("{}\n", event(days))).concat());
    sandbox.ok("ingest --format json --table events --time-field at events");
    sandbox.write("lakewind.toml", "[[table]]\nname = 'events'\nretain = '30d'");
    sandbox.ok("compact --purge");
    assert_eq!(sandbox.csv("snapshot events --columns days"), "days 20 10");
}

#[test]
fn retention_waits_a_week_for_a_named_consumer() {
    let (mut world, mut node) = world_of([put(1, 1, 1, "a")]);
    world.config = Config::parse("[[table]]\nname = '*'\nretain = '30d'", |_| None).unwrap();
    let start = Start::Consumer { name: "slow".into(), bootstrap: false };
    let request = Request::new("shop.orders", Question::Arrivals { start, limit: None });
    let cursor = Answer::prepare(&world.lake, &world.config, &request, &|| false).unwrap().summary.cursor;
    consumers::acknowledge(&world.lake, &world.config, "slow", &cursor.unwrap()).unwrap();
    commit_each(&mut world, &mut node, [put(DAY, 2, 1, "b"), put(DAY + 1, 3, 1, "c"), put(40 * DAY, 4, 2, "d")]);
    world.settle(&mut node);
    let pull_on = |day| {
        compactor(&world).retain(&mut orders(&world), time(day * DAY)).unwrap();
        world.answer(&request, OutputFormat::JsonLines).map(|changes| changes.lines().count())
    };
    assert_eq!(pull_on(37).unwrap(), 3);
    assert!(matches!(pull_on(40), Err(Error::Expired(_))));
    assert_eq!(world.ask("shop.orders", Question::Latest), "id,v 1,c 2,d");
}

#[test]
fn a_begun_read_outlives_compaction_for_an_hour_and_then_fails_plainly() {
    let (world, _node) = three_commits();
    let request = Request::new("shop.orders", Question::At(at(50)));
    let answer = Answer::prepare(&world.lake, &world.config, &request, &|| false).unwrap();
    let read = || {
        let mut csv = Vec::new();
        answer.write(OutputFormat::Csv, &mut csv, &|_| {}).map(|_| String::from_utf8(csv).unwrap())
    };
    world.compact(Effort::Full);
    clean_after(&world, 59 * MINUTE);
    assert_eq!(read().unwrap(), "id,v\n1,a\n2,b\n");
    clean_after(&world, 61 * MINUTE);
    assert!(read().unwrap_err().to_string().contains("is gone"));
}

#[test]
fn a_slow_download_is_exact_or_breaks_off() {
    for command in ["compact", "compact --purge"] {
        // Far more than the server and the sockets buffer, in files that are read one after another.
        let (sandbox, wide) = (Sandbox::new(), "x".repeat(100_000));
        for day in 0..12 {
            sandbox.ingest(&(1..=30).map(|row| put(day * DAY, day * 30 + row, row, wide.as_str())).collect::<Vec<_>>());
        }
        let (_server, url) = {
            let server = sandbox.spawn("serve --roles api --listen 127.0.0.1:0");
            let url = server.url();
            (server, url)
        };
        let url = format!("{url}/v1/tables/shop.orders/changes?from={}&to={}", at(0), at(11 * DAY));
        let whole = get(&url).bytes().unwrap();
        let (mut slow, mut body) = (get(&url), vec![0; 1000]);
        slow.read_exact(&mut body).unwrap();
        sandbox.ok(command);
        match slow.read_to_end(&mut body) {
            Ok(_) => assert!(body == whole, "{command}"),
            Err(_) => assert!(command.ends_with("--purge") && whole.starts_with(&body), "{command}"),
        }
    }
}

#[test]
fn a_paused_cursor_and_a_pin_outlive_a_purge() {
    let sandbox = Sandbox::with(&[put(1, 1, 1, "a"), put(2, 2, 2, "b"), put(3, 3, 1, "c")]);
    let cursor = summary(&sandbox, "changes shop.orders --limit 1")["cursor"].clone();
    let pin = summary(&sandbox, "snapshot shop.orders")["pin"].clone();
    for (position, value) in [(4, "d"), (5, "e")] {
        sandbox.ingest(&[put(position, position, 2, value)]);
        sandbox.ok("compact --purge");
    }
    let rest = sandbox.rows(&format!("changes shop.orders --after {cursor}"));
    assert_eq!(rest.iter().map(|change| &change["v"]).collect::<Vec<_>>(), ["b", "c", "d", "e"]);
    assert_eq!(sandbox.csv(&format!("snapshot shop.orders --pin {pin}")), "id,v 1,c 2,b");
}

#[test]
fn a_store_that_ignores_put_if_absent_is_refused() {
    let (new, used) = (FaultyStore::default(), World::new().store);
    for store in [&new, &used] {
        let careless = store.through(|kind, _| (kind == Kind::Put).then_some(Fault::Overwrite));
        let refusal = Lake::create_in(Store::new(careless)).err().expect("a refusal").to_string();
        assert!(refusal.contains("put-if-absent"), "{refusal}");
    }
}

/// A lake whose requests are counted, and a function that says how many there were since it was last called.
fn counted(world: &World) -> (Lake, impl Fn() -> String + use<>) {
    let counts = Arc::new(Mutex::new(BTreeMap::<Kind, usize>::new()));
    let counter = counts.clone();
    let store = world.store.through(move |kind, _| {
        // Renewals come by the clock.
        if std::thread::current().name() != Some("lease") {
            *counter.lock().unwrap().entry(kind).or_default() += 1;
        }
        None
    });
    let lake = Lake::create_in(Store::new(store)).unwrap();
    counts.lock().unwrap().clear();
    (lake, move || format!("{:?}", std::mem::take(&mut *counts.lock().unwrap())))
}

#[test]
fn a_commit_and_a_snapshot_cost_few_requests() {
    let (mut world, _) = three_commits();
    let (lake, requests) = counted(&world);
    let mut node = world.start_in(&lake).unwrap().unwrap();
    commit_each(&mut world, &mut node, (101..110).map(|second| put(second, second, 1, second)));
    requests();
    commit_each(&mut world, &mut node, [put(200, 200, 1, "d")]);
    let commit = requests();
    world.settle(&mut node);
    world.compact(Effort::Full);
    commit_each(&mut world, &mut node, [put(300, 300, 3, "e")]);
    let (lake, requests) = counted(&world);
    world.lake = lake;
    let [cold, warm] = [(); 2].map(|()| {
        assert_eq!(world.ask("shop.orders", Question::Latest), "id,v 1,d 2,b 3,e");
        requests()
    });
    // A data file, a log entry and the check that it counts; then the source's progress, in place of an old record.
    assert_eq!(commit, "{Get: 1, List: 1, Put: 3, Delete: 1}");
    // A new process reads ahead in the log, in rounds of 8 and 32 entries.
    assert_eq!([cold, warm], ["{Get: 56, List: 4}", "{Get: 15, List: 4}"]);
}

#[test]
fn an_idle_table_costs_no_writes() {
    let (mut world, mut node) = three_commits();
    world.config = Config::parse("[[table]]\nname = '*'\nretain = '1d'", |_| None).unwrap();
    commit_each(&mut world, &mut node, [put(3 * DAY, 4, 3, "d")]);
    let mut round = |world: &mut World, hours: u32| {
        world.settle(&mut node);
        world.compact(Effort::Routine);
        compactor(world).retain(&mut orders(world), time(3 * DAY).plus(hours * HOUR)).unwrap();
        clean_after(world, hours * HOUR);
    };
    (1..6).for_each(|hours| round(&mut world, hours));
    world.store.written.lock().unwrap().clear();
    let before = stored(&world, "tables/");
    (6..9).for_each(|hours| round(&mut world, hours));
    let written = world.store.written.lock().unwrap().clone();
    assert!(written.iter().all(|path| !path.starts_with("tables/")), "{written:?}");
    assert_eq!(stored(&world, "tables/"), before);
}

#[test]
fn dead_letters_lose_their_orphans_and_a_deleted_file_stays_deleted() {
    let (world, _node) = world_of([put(1, 1, 1, "a").with("op", "?")]);
    let (mut letters, mut stale) = (world.lake.dead_letters().unwrap(), world.lake.dead_letters().unwrap());
    let file = letters.open_files().next().unwrap().clone();
    letters.thin(&file, letters.read(&file).unwrap()).unwrap();
    stale.dismiss(vec![file.clone()]).unwrap();
    assert!(!stale.log().has(&file.path));

    stale.log().store().put(&file.path, "an orphan".into()).unwrap();
    for (span, files) in [(167 * HOUR, 2), (169 * HOUR, 1)] {
        compactor(&world).clean_letters(SourceTime::now().plus(span)).unwrap();
        assert_eq!(stored(&world, "dead-letters/_date=").len(), files, "after {span:?}");
    }
}
