//! SQL that a snapshot must satisfy before it is published.

use std::sync::Arc;

use arrow::array::AsArray;
use lakewind_lake::{Error, Result};
use lakewind_snapshot::Answer;
use lakewind_sql::{Engine, Settings};
use tokio_util::sync::CancellationToken;

use crate::Snapshots;

/// Bare table names are the tables as they are about to be published. Each query must give rows that are all true.
pub(crate) fn run(engine: &Engine, checks: &[String], snapshots: &Snapshots, stop: &CancellationToken) -> Result<()> {
    let time_of = |answer: &Answer| (answer.table().name().to_string(), answer.summary.as_of.to_string());
    let settings = Settings {
        as_of: Some(snapshots.summary().as_of.to_string()),
        table_times: snapshots.answers.iter().map(time_of).collect(),
        pin: Some(snapshots.pin.clone()),
        ..Settings::default()
    };
    for sql in checks {
        let failed = |reason: &dyn std::fmt::Display| Error::Failed(format!("the check {sql:?} {reason}"));
        let stop = stop.clone();
        let rows = engine.query(sql, &settings, Arc::new(move || stop.is_cancelled()));
        let mut passed = 0;
        for batch in rows.map_err(|error| failed(&format!("cannot run: {error}")))? {
            let batch = batch?;
            for column in batch.columns() {
                match column.as_boolean_opt().map(|verdicts| verdicts.true_count()) {
                    None => return Err(failed(&"does not give true or false")),
                    Some(count) if count < batch.num_rows() => return Err(failed(&"failed")),
                    Some(count) => passed += count,
                }
            }
        }
        if passed == 0 {
            return Err(failed(&"gave no row"));
        }
    }
    Ok(())
}
