//! A PostgreSQL orders table of 13 columns, as schemaless Debezium messages of about 900 bytes.

use std::error::Error;
use std::fmt::Write;

use lakewind_lake::SourceTime;
use lakewind_lake::time::MICROS_PER_DAY;

/// 2026-03-01T00:00:00Z
const START: i64 = 1_772_323_200_000_000;
const STATUSES: [&str; 5] = ["placed", "paid", "packed", "shipped", "delivered"];
const REGIONS: [&str; 6] = ["north", "south", "east", "west", "central", "islands"];
const WORDS: [&str; 12] =
    ["leave", "at", "door", "call", "before", "noon", "gift", "wrap", "fragile", "side", "gate", "please"];

#[derive(clap::Args)]
pub struct Workload {
    #[arg(long)]
    changes: u64,
    #[arg(long)]
    keys: usize,
    #[arg(long)]
    days: i64,
    #[arg(long)]
    seed: u64,
}

#[derive(Clone, Copy)]
struct Row {
    created: i64,
    updated: i64,
}

impl Workload {
    /// Each change hits a key at random: a missing row is inserted, and one change in twenty of a live row deletes it.
    pub fn each(&self, mut take: impl FnMut(usize, &str) -> Result<(), Box<dyn Error>>) -> Result<(), Box<dyn Error>> {
        let mut random = fastrand::Rng::with_seed(self.seed);
        let mut rows: Vec<Option<Row>> = vec![None; self.keys];
        let mut value = String::new();
        let mut lsn = 24_000_000_000u64;
        for change in 0..self.changes {
            let now =
                START + (i128::from(change) * i128::from(self.days * MICROS_PER_DAY) / i128::from(self.changes)) as i64;
            let id = random.usize(..self.keys);
            let before = rows[id];
            let (op, after) = match before {
                None => ('c', Some(Row { created: now, updated: now })),
                Some(_) if random.u8(..20) == 0 => ('d', None),
                Some(row) => ('u', Some(Row { updated: now, ..row })),
            };
            rows[id] = after;
            let commit = lsn;
            lsn += random.u64(120..400);
            value.clear();
            value += r#"{"before":"#;
            write_row(&mut value, id, before)?;
            value += r#","after":"#;
            write_row(&mut value, id, after)?;
            let (millis, transaction) = (now / 1000, 5000 + change);
            write!(
                value,
                r#","source":{{"version":"3.6.3.Final","connector":"postgresql","name":"erp","ts_ms":{millis},"snapshot":"false","db":"erp","#
            )?;
            write!(
                value,
                r#""sequence":"[\"{commit}\",\"{lsn}\"]","ts_us":{now},"ts_ns":{now}000,"schema":"shop","table":"orders","txId":{transaction},"lsn":{lsn},"xmin":null}},"#
            )?;
            let sent = now + random.i64(5000..300_000);
            write!(
                value,
                r#""transaction":null,"op":"{op}","ts_ms":{},"ts_us":{sent},"ts_ns":{sent}000}}"#,
                sent / 1000
            )?;
            take(id, &value)?;
        }
        Ok(())
    }
}

fn write_row(out: &mut String, id: usize, row: Option<Row>) -> std::fmt::Result {
    let Some(Row { created, updated }) = row else { return out.write_str("null") };
    let (mut fixed, mut changing) = (fastrand::Rng::with_seed(id as u64), fastrand::Rng::with_seed(updated as u64));
    let (customer, sku, region) = (fixed.u32(..500_000), fixed.u32(..20_000), REGIONS[fixed.usize(..REGIONS.len())]);
    let (status, quantity, cents, weight) = (
        STATUSES[changing.usize(..STATUSES.len())],
        changing.u8(1..20),
        changing.u32(100..500_000),
        changing.u32(1..40_000),
    );
    write!(
        out,
        r#"{{"id":{id},"customer_id":{customer},"sku":"SKU-{sku:05}","status":"{status}","region":"{region}","quantity":{quantity},"#
    )?;
    write!(
        out,
        r#""total":"{}.{:02}","weight":{:?},"paid":{},"#,
        cents / 100,
        cents % 100,
        f64::from(weight) / 1000.0,
        changing.bool()
    )?;
    write!(out, r#""email":"c{customer}@shop.example","note":"#)?;
    if changing.u8(..4) == 0 {
        *out += "null";
    } else {
        write!(out, "\"{}\"", [(); 4].map(|()| WORDS[changing.usize(..WORDS.len())]).join(" "))?;
    }
    write!(out, r#","created_at":{created},"updated_at":"{}"}}"#, SourceTime(updated))
}
