//! A file of Debezium's messages, in another producer's form.

use std::error::Error;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;

use lakewind_bench::{Change, Kind, Producer, Table};
use serde_json::Value;

#[derive(clap::Args)]
pub struct Messages {
    file: PathBuf,
    #[arg(long, value_delimiter = ',')]
    key: Vec<String>,
}

impl Messages {
    fn events(&self) -> Result<impl Iterator<Item = Result<Value, Box<dyn Error>>>, Box<dyn Error>> {
        Ok(BufReader::new(File::open(&self.file)?).lines().map(|line| Ok(serde_json::from_str(&line?)?)))
    }

    /// As the first row with no null shows it.
    pub fn table(&self) -> Result<Table, Box<dyn Error>> {
        let mut rows = self.events()?.flatten().filter_map(|event| event["after"].as_object().cloned());
        let row = rows.find(|row| !row.values().any(Value::is_null)).ok_or("every row has a null")?;
        let kind = |value: &Value| match value {
            Value::Bool(_) => Kind::Boolean,
            Value::Number(number) if number.is_i64() => Kind::Long,
            Value::Number(_) => Kind::Double,
            _ => Kind::Text,
        };
        let columns: Vec<_> = row.into_iter().map(|(name, value)| (&*name.leak(), kind(&value))).collect();
        let key: Vec<_> = self.key.iter().map(|name| &*name.clone().leak()).collect();
        Ok(Table { name: "orders", key: key.leak(), columns: columns.leak() })
    }

    pub fn translate(
        &self,
        dialect: &str,
        unchanged_every: Option<u64>,
        out: &mut impl Write,
    ) -> Result<(), Box<dyn Error>> {
        let table = self.table()?;
        let mut producer = Producer::new(dialect, &table);
        for (position, event) in (1..).zip(self.events()?) {
            let mut event = event?;
            let micros = event["source"]["ts_us"].as_i64().unwrap_or(0);
            let mut change = Change { micros, position, before: event["before"].take(), after: event["after"].take() };
            if event["op"] == "u" && unchanged_every.is_some_and(|every| (position as u64).is_multiple_of(every)) {
                change.after["note"] = "__debezium_unavailable_value".into();
            }
            out.write_all(producer.lines(&change).as_bytes())?;
        }
        Ok(out.flush()?)
    }
}
