//! SQL from the command line, over HTTP and through the PostgreSQL port.

use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::message::*;
use crate::support::required;
use crate::support::sandbox::{Process, Sandbox};

const ENDLESS: &str = "select count(distinct value % 7) from generate_series(1, 9000000000000000000)";
const VIEW: &str = "[[view]]\nname = 'shop.loud'\nsql = 'select id, upper(v) as v from shop.orders'\n";

/// One row with a value at the edge of each type, and one with infinities.
fn kinds() -> [Message; 2] {
    let fields = json!([
        {"field": "id", "type": "int32"},
        {"field": "total", "type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "10", "connect.decimal.precision": "38"}},
        {"field": "ratio", "type": "double"},
        {"field": "raw", "type": "bytes"},
        {"field": "due", "type": "int32", "name": "io.debezium.time.Date"},
        {"field": "opens", "type": "int64", "name": "io.debezium.time.MicroTime"},
        {"field": "made", "type": "int64", "name": "io.debezium.time.MicroTimestamp"},
        {"field": "paid", "type": "string", "name": "io.debezium.time.ZonedTimestamp"},
        {"field": "tags", "type": "array", "items": {"type": "string"}},
        {"field": "Open", "type": "boolean"},
    ]);
    let total = BASE64_STANDARD.encode((-12345678901234567890123456780123456789_i128).to_be_bytes());
    let edges = json!({
        "id": 1, "total": total, "ratio": 0.1, "raw": "AP9c", "due": 2_932_896, "opens": 86_399_999_999_i64, "made": -1,
        "paid": "2026-03-01T20:00:00Z", "tags": ["a \"b\", \\c", "", "NULL", null], "Open": true,
    });
    let infinite = json!({
        "id": 2, "total": null, "ratio": 1e300, "raw": null, "due": null, "opens": null, "made": null,
        "paid": "infinity", "tags": [], "Open": false,
    });
    [(11, edges), (12, infinite)]
        .map(|(pos, row)| change("c", 1, pos, row).source("table", "kinds").typed(fields.clone()))
}

/// `shop.orders` holds a at second 1, a and b at 2, c and b at 3, and c at 4.
fn shop() -> Sandbox {
    let [edges, infinite] = kinds();
    let orders = [put(1, 20, 1, "a"), put(2, 21, 2, "b"), put(3, 22, 1, "c"), delete(4, 23, 2)];
    let sandbox = Sandbox::with(&[&[edges, infinite], &orders[..]].concat());
    sandbox.write("lakewind.toml", format!("pg_listen = '127.0.0.1:0'\n{VIEW}"));
    sandbox
}

fn sql(query: &str) -> String {
    format!("sql {}", shlex::try_quote(query).unwrap())
}

#[track_caller]
fn expect(sandbox: &Sandbox, options: &str, answers: &[(&str, &str)]) {
    for (query, rows) in answers {
        let answer = sandbox.ok(&format!("{} {options} --output-format csv", sql(query)));
        assert_eq!(answer.lines().skip(1).collect::<Vec<_>>().join(" "), *rows, "{query}");
    }
}

fn post(url: &str, body: Value) -> reqwest::blocking::Response {
    let client = reqwest::blocking::Client::builder().no_proxy().timeout(None).build().unwrap();
    client.post(format!("{url}/v1/sql")).json(&body).send().unwrap()
}

#[test]
fn tables_are_read_at_any_time() {
    let sandbox = shop();
    for _ in ["before compaction", "after"] {
        expect(
            &sandbox,
            "",
            &[
                ("select * from shop.orders", "1,c"),
                ("select * from snapshot('shop.orders', '2026-03-01T00:00:02Z') order by id", "1,a 2,b"),
                ("select count(*) from SNAPSHOT(shop.orders, timestamp '2026-03-01 00:00' + interval '2s')", "2"),
                ("select v from snapshot('shop.orders', '2026-03-01T00:00:03') where id in (2, 9)", "b"),
                ("select id from snapshot('shop.orders', '2026-03-01T00:00:03') where v = 'a'", ""),
                (
                    "select _op, id from changes('shop.orders', '2026-03-01T00:00:02', '2026-03-01T00:00:04')",
                    "update,1 delete,2",
                ),
                (
                    "select _op, v from net_changes('shop.orders', '2026-03-01T00:00:01', '2026-03-01T00:00:04')",
                    "update,c",
                ),
                (
                    "select v, _valid_to is null from history('shop.orders') where id = 1 order by _seq",
                    "a,false c,true",
                ),
                (
                    "select was.v, now.v from snapshot('shop.orders', '2026-03-01T00:00:02') was \
                     left join shop.orders now using (id) join shop.kinds on kinds.id = was.id order by 1",
                    "a,c b,",
                ),
                ("select (select max(o.v) from shop.orders o where o.id = k.id) from shop.kinds k where id = 1", "c"),
                ("with orders as (select 7 as id) select * from orders", "7"),
                ("select * from shop.loud", "1,C"),
            ],
        );
        sandbox.ok("compact");
    }
    expect(&sandbox, &format!("--as-of {}", at(2)), &[("select * from shop.loud order by id", "1,A 2,B")]);
    let twins = sandbox.rows(&sql("select a.v, b.v, a.id, a.id, a.id + 1 from shop.orders a, shop.loud b"));
    assert_eq!(twins, [json!({"v": "c", "v_2": "C", "id": 1, "column4": 1, "a.id + 1": 2})]);
}

#[test]
fn names_are_found_as_people_write_them() {
    let named = |pos, table: &str| {
        change("c", 1, pos, json!({"id": pos, "Unit Price": 2, "OrderNo": 3})).source("table", table)
    };
    let sandbox = Sandbox::with(&[named(1, "Lines"), named(2, "a.b c"), named(3, "Twin"), named(4, "TWIN")]);
    expect(
        &sandbox,
        "",
        &[
            (r#"select id, "Unit Price" from shop."Lines""#, "1,2"),
            (r#"select orderno, OrderNo + 1 from "shop.Lines""#, "3,4"),
            ("select sum(l.ORDERNO) as orderno from lakewind.SHOP.lines l order by orderno", "3"),
            (r#"select id from shop."a.b c""#, "2"),
            (r#"select id from shop."TWIN""#, "4"),
            (
                "select table_name from information_schema.tables where table_schema = 'shop' order by 1",
                "Lines TWIN Twin a.b c",
            ),
            (
                "select column_name from information_schema.columns where table_name = 'Lines' order by 1",
                "OrderNo Unit Price id",
            ),
        ],
    );
    assert!(sandbox.fails(2, &sql("select * from shop.twin")).contains("put the exact name in quotes"));
    assert!(sandbox.fails(1, &sql("select * from lines")).contains("did you mean shop.Lines?"));
    assert!(sandbox.fails(2, &sql("select price from shop.lines")).contains("price"));
    assert!(sandbox.fails(2, &sql("select * from changes('shop.lines')")).contains("write it as changes("));
}

#[test]
fn values_and_constants_are_exact() {
    let sandbox = shop();
    assert_eq!(sandbox.ok(&sql("select * from shop.kinds order by id")), sandbox.ok("snapshot shop.kinds"));
    for (condition, ids) in [
        ("total = -1234567890123456789012345678.0123456789", "1"),
        ("total = -1234567890123456789012345678.0123456788", ""),
        ("ratio = 0.1", "1"),
        ("ratio > 0.5 and ratio = 1e300", "2"),
        ("due > now()", "1"),
        ("paid = '2026-03-02 04:00'", "1"),
        ("paid between date '2026-03-02' and timestamp '9999-01-01 00:00:00'", "1"),
        ("paid = 'infinity'", "2"),
        ("id = any('{2, 3}')", "2"),
    ] {
        expect(&sandbox, "--timezone Asia/Shanghai", &[(&format!("select id from shop.kinds where {condition}"), ids)]);
    }
    let large = "(values (9223372036854775807), (1), (-2)) t (n)";
    expect(
        &sandbox,
        "--timezone Asia/Shanghai",
        &[
            (
                "select paid::date, date_trunc('day', paid) from shop.kinds where id = 1",
                "2026-03-02,2026-03-01T16:00:00.000000Z",
            ),
            ("select 0.1 + 0.2", "0.3"),
            (&format!("select {}-1{}", "abs(".repeat(40), ")".repeat(40)), "1"),
            (
                "select coalesce(ratio, 0.5), case when id = 2 then ratio else 0.5 end from shop.kinds where id = 2",
                "1e300,1e300",
            ),
            ("select ratio from shop.kinds union all select 0.5 order by 1", "0.1 0.5 1e300"),
            ("select distinct id + 1 from shop.kinds order by id + 1 desc", "3 2"),
            (&format!("select sum(n), max(n - 1) from {large}"), "9223372036854775806,9223372036854775806"),
            (
                "select id + 1, sum(id * 2), sum(sum(id * 2)) over () from shop.kinds group by id + 1 order by 1",
                "2,2,6 3,4,6",
            ),
        ],
    );
    for wraps in [format!("select max(n + 1) from {large}"), format!("select sum(n) from {large} where n > 0")] {
        assert!(sandbox.fails(2, &sql(&wraps)).contains("92233720368547758"), "{wraps}");
    }
}

#[test]
fn an_answer_is_complete_or_refused_and_has_one_pin() {
    let sandbox = shop();
    let day = sql("select v from snapshot('shop.orders', '2026-03-01')");
    assert!(sandbox.fails(75, &day).contains("not complete"));
    let summary = || serde_json::from_str::<Value>(&sandbox.read("summary")).unwrap();
    assert_eq!(sandbox.csv(&format!("{day} --allow-incomplete --summary summary")), "v c");
    assert_eq!((&summary()["complete"], &summary()["rows"]), (&json!(false), &json!(1)));

    let both = sql("select v, ratio from shop.orders join shop.kinds using (id)");
    assert_eq!(sandbox.csv(&format!("{both} --summary summary")), "v,ratio c,0.1");
    sandbox.ingest(&[put(9, 30, 1, "d"), delete(9, 31, 1).source("table", "kinds")]);
    assert_eq!(sandbox.csv(&both), "v,ratio");
    assert_eq!(sandbox.csv(&format!("{both} --pin {}", summary()["pin"].as_str().unwrap())), "v,ratio c,0.1");
}

#[test]
fn nothing_is_written_and_no_file_is_read() {
    let sandbox = shop();
    sandbox.write("notes.csv", "a\n1\n");
    for statement in [
        "copy shop.orders to 'out.csv'",
        "explain analyze copy (select 1) to 'out.csv'",
        "prepare p as insert into shop.orders values (3, 'x')",
        "explain analyze delete from shop.orders",
        "with gone as (delete from shop.orders returning *) select * from gone",
        "select * into mine from shop.orders",
        "create view mine as select 1",
        "drop table shop.orders",
        "set datafusion.execution.batch_size = 1",
    ] {
        assert!(sandbox.fails(2, &sql(statement)).contains("read-only"), "{statement}");
    }
    sandbox.fails(2, &sql("create external table notes stored as csv location 'notes.csv'"));
    sandbox.fails(2, &sql("select * from read_csv('notes.csv')"));
    sandbox.fails(1, &sql("select * from 'notes.csv'"));
    sandbox.fails(2, &sql("select 1; select 2"));
    assert!(!sandbox.path("out.csv").exists());
    assert!(sandbox.ok(&sql("explain analyze select max(v) from shop.orders")).contains("output_rows=1"));
}

#[test]
fn queries_have_limits() {
    let sandbox = shop();
    sandbox.write("lakewind.toml", "memory = '256MiB'\n[[view]]\nname = 'ring'\nsql = 'select * from ring'");
    let (_server, url) = sandbox.serve();
    let doubling: String =
        (1..40).map(|n| format!(", t{n} as (select * from t{0} union all select * from t{0})", n - 1)).collect();
    for (query, words) in [
        (format!("select '{}'", "x".repeat(1 << 20)), "too large"),
        (format!("select 1{}", "-1".repeat(100_000)), "too large"),
        (format!("select 1{}", "-1".repeat(9_000)), "too large"),
        (format!("select {}1{}", "(".repeat(2000), ")".repeat(2000)), "too large"),
        (format!("select {}'1'", "interval ".repeat(2000)), "too large"),
        (format!("{}select 1", "explain ".repeat(2000)), "nested too deeply"),
        (format!("select 1{}", " union select 1".repeat(4000)), "too large"),
        (format!("with t0 as (select 1){doubling} select * from t39"), "too large"),
        (format!("select 1::int{}", "[]".repeat(4000)), "too large"),
        (format!("select {}from", "cast(".repeat(40)), "cannot be read"),
        ("select * from ring".into(), "reads itself"),
        ("select cardinality(array_agg(value)) from generate_series(1, 1000000000)".into(), "more memory"),
    ] {
        let response = post(&url, json!({"sql": query}));
        let (status, text) = (response.status(), response.text().unwrap());
        assert!(status == 400 && text.contains(words), "{query:.60}: {status} {text:.300}");
    }
    let keys: Vec<_> = (1..2000).map(|key| key.to_string()).collect();
    let long = format!("select id{} as n from shop.orders where id in ({})", "-1".repeat(50), keys.join(","));
    assert_eq!(post(&url, json!({"sql": long, "format": "csv"})).text().unwrap(), "n\n-49\n");

    sandbox.write("lakewind.toml", "query_timeout = '200ms'");
    assert!(sandbox.fails(2, &sql(ENDLESS)).contains("time limit"));
}

#[test]
fn http_gives_the_same_answers() {
    let sandbox = shop();
    let (_server, url) = sandbox.serve();
    let query = "select * from shop.loud order by id";
    let response =
        post(&url, json!({"sql": query, "as_of": "2026-03-01T08:00:02", "timezone": "Asia/Shanghai", "format": "csv"}));
    assert!(response.headers().contains_key("Lakewind-Pin"));
    assert_eq!(response.text().unwrap(), "id,v\n1,A\n2,B\n");
    for (body, status) in [
        (json!({"sql": query, "as_of": "2026-03-01"}), 409),
        (json!({"sql": query, "as_of": "2026-03-01", "allow_incomplete": true}), 200),
        (json!({"sql": "select * from shop.nothing"}), 404),
        (json!({"sql": "selec 1"}), 400),
    ] {
        assert_eq!(post(&url, body.clone()).status(), status, "{body}");
    }
}

/// A server, and the address of its PostgreSQL port.
fn serve_postgres(sandbox: &Sandbox) -> (Process, String) {
    let (server, _) = sandbox.serve();
    let address = server.postgres_address();
    (server, address)
}

#[track_caller]
fn output_of(client: &mut Command) -> String {
    let output = client.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn python(sandbox: &Sandbox, arguments: &[&str]) {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/python/sql_clients.py");
    let mut python = Command::new(required("LAKEWIND_TEST_PYTHON"));
    output_of(python.arg(script).args(arguments).env_clear().current_dir(sandbox.path("")));
}

#[test]
#[ignore = "needs psql"]
fn psql_lists_describes_and_queries() {
    let sandbox = shop();
    let (_server, address) = serve_postgres(&sandbox);
    let psql = |command: &str| {
        let url = format!("postgresql://analyst@{address}/lakewind");
        output_of(Command::new("psql").args([&url, "-XAtq", "-v", "ON_ERROR_STOP=1", "-c", command]))
    };
    assert_eq!(
        psql(r"\dt").lines().map(|line| line.rsplit_once('|').unwrap().0).collect::<Vec<_>>(),
        ["shop|kinds|table", "shop|orders|table"]
    );
    assert_eq!(psql("select named_struct('id', 1, 'v', 'a, b')"), "{\"id\":1,\"v\":\"a, b\"}\n");
    assert!(psql(r"\dv").starts_with("shop|loud|view"));
    let columns = psql(r"\d shop.kinds");
    assert!(columns.contains("total|numeric(38,10)|") && columns.contains("tags|text[]|"), "{columns}");
    assert_eq!(
        psql("set search_path = shop; set lakewind.as_of = '2026-03-01T00:00:01Z'; select * from orders"),
        "1|a\n"
    );
    assert_eq!(
        psql("set time zone 'Asia/Kolkata'; select paid, tags, ratio from shop.kinds order by id"),
        "2026-03-02 01:30:00+05:30|{\"a \\\"b\\\", \\\\c\",\"\",\"NULL\",NULL}|0.1\ninfinity|{}|1e300\n"
    );
}

#[test]
#[ignore = "needs psql"]
fn psql_copies_rows_out_and_nothing_in() {
    let sandbox = shop();
    let (_server, address) = serve_postgres(&sandbox);
    let psql = |command: &str| {
        let output =
            Command::new("psql").args([&format!("postgresql://{address}/lakewind"), "-Xq", "-c", command]).output();
        output.map(|output| String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned()).unwrap()
    };
    let awkward =
        r#"(select null as a, '' as "b,", 'x"y,' as c, '\.' as d, 'l' || chr(10) || chr(9) as e, 1.5::double as f)"#;
    assert_eq!(
        psql(&format!(r"\copy {awkward} to stdout csv header")),
        "a,\"b,\",c,d,e,f\n,\"\",\"x\"\"y,\",\"\\.\",\"l\n\t\",1.5\n"
    );
    assert_eq!(psql(&format!("copy {awkward} to stdout")), "\\N\t\tx\"y,\t\\\\.\tl\\n\\t\t1.5\n");
    let at = "set lakewind.as_of = '2026-03-01T00:00:01Z'";
    assert_eq!(
        psql(&format!("{at}; copy shop.orders to stdout (format csv, delimiter ';', encoding 'UTF8')")),
        "1;a\n"
    );
    assert_eq!(psql(&format!("{at}; copy shop.orders (id) to stdout")), "1\n");
    for (refused, cause) in [
        ("copy shop.orders to 'out.csv'", "TO STDOUT"),
        ("copy shop.orders to stdout (quote '!')", "has no QUOTE"),
        ("copy (select 1 / (id - id) from shop.orders) to stdout", "zero"),
    ] {
        assert!(psql(refused).contains(cause), "{refused}: {}", psql(refused));
    }
}

#[test]
#[ignore = "needs Python"]
fn psycopg_binds_parameters_and_gets_exact_values() {
    let sandbox = shop();
    sandbox.write("later", lines(&[put(9, 30, 1, "later")]));
    let (_server, address) = serve_postgres(&sandbox);
    python(
        &sandbox,
        &["postgres", &format!("postgresql://analyst@{address}/lakewind"), env!("CARGO_BIN_EXE_lakewind")],
    );
}

#[test]
#[ignore = "needs Java and the JDBC driver"]
fn jdbc_lists_tables_and_columns_and_binds_parameters() {
    let sandbox = shop();
    let (_server, address) = serve_postgres(&sandbox);
    let client = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/java/JdbcClient.java");
    let (driver, url) = (required("LAKEWIND_TEST_JDBC"), format!("jdbc:postgresql://{address}/lakewind"));
    let found = output_of(Command::new("java").args(["-Duser.timezone=Asia/Tokyo", "-cp", &driver, client, &url]));
    let expected = [
        "[shop]",
        "[kinds TABLE, orders TABLE, loud VIEW]",
        "[id int4, total numeric, ratio float8, raw bytea, due date, opens time, made timestamp, paid timestamptz, tags _text, Open bool]",
        "[38 10]",
        "[a, a, c, a, a, c, a, a]",
        "10 date",
        "[-1234567890123456789012345678.0123456789 9999-12-31 2026-03-01T20:00:00Z 3]",
        "25",
        "[UTC]",
    ];
    assert_eq!(found.lines().collect::<Vec<_>>(), expected);
}

#[test]
#[ignore = "needs Python"]
fn data_frames_read_a_snapshot_in_one_line() {
    let sandbox = shop();
    let (_server, url) = sandbox.serve();
    python(&sandbox, &["http", &url]);
}

#[test]
#[ignore = "needs psql"]
fn a_new_connection_has_the_reloaded_zone() {
    let sandbox = shop();
    let (server, address) = serve_postgres(&sandbox);
    sandbox.write("lakewind.toml", format!("timezone = 'Asia/Tokyo'\n{}", sandbox.read("lakewind.toml")));
    crate::support::eventually("the settings change", || server.log().contains("have changed").then_some(()));
    let url = format!("postgresql://{address}/lakewind");
    assert_eq!(output_of(Command::new("psql").args([&url, "-XAt", "-c", "show time zone"])), "Asia/Tokyo\n");
}

#[test]
fn a_null_of_no_type_shows_as_null() {
    assert!(shop().ok("sql 'select null as nothing' --output-format table").contains("NULL"));
}
