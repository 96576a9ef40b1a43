//! Whether a table's files hold what its log says they do, and its bases what its log gives.

use std::sync::Arc;

use arrow::datatypes::Schema;
use lakewind_config::Config;
use lakewind_lake::columnar::ParquetFile;
use lakewind_lake::{ChangeFacts, ChangeFile, Result, Store, Table, parallel};
use lakewind_snapshot::base::Bases;
use lakewind_snapshot::key_of;
use lakewind_snapshot::merge::KeyOrder;

fn check_file(store: &Store, file: &ChangeFile, schema: &Schema) -> Result<Option<String>> {
    let parquet = ParquetFile::open(store, &file.path, file.size_bytes)?;
    let mut found = ChangeFacts::default();
    for group in 0..parquet.row_groups() {
        found.include(&ChangeFacts::of(&parquet.read(group, schema)?)?);
    }
    let ChangeFacts { decoded_bytes, min_arrival, max_arrival, ref run, earliest_late, .. } = file.facts;
    let found = ChangeFacts { decoded_bytes, min_arrival, max_arrival, run: run.clone(), earliest_late, ..found };
    Ok((found != file.facts)
        .then(|| format!("its {} rows are not the {} that were committed", found.rows, file.facts.rows)))
}

/// Reads every file of a table, and gives what is wrong.
pub fn check_integrity(table: &Table, config: &Config) -> Result<Vec<String>> {
    let fields = table.schema().log_fields();
    let schema = Arc::new(Schema::new(fields));
    let mut files: Vec<_> =
        table.log().files().map(|file| ("log", table.log().store().clone(), file.clone())).collect();
    let (bases, key) = (Bases::list(table)?, key_of(table, config));
    let order = (!key.is_empty()).then(|| KeyOrder::by_key(table, key)).transpose()?.map(Arc::new);
    let mut last_base = None;
    for &reach in &bases.reaches {
        let Some(base) = order.as_ref().map(|order| bases.get(reach, order.name())).transpose()?.flatten() else {
            continue;
        };
        files.extend(base.files().map(|file| ("bases", bases.folder.clone(), file.clone())));
        last_base = Some(reach);
    }
    let check = move |(folder, store, file): (&str, Store, ChangeFile)| {
        let problem =
            check_file(&store, &file, &schema).unwrap_or_else(|error| Some(format!("it cannot be read: {error}")));
        Ok(problem.map(|problem| format!("{folder}/{}: {problem}", file.path)))
    };
    let mut problems: Vec<_> = parallel::map(files, check)?.into_iter().flatten().collect();
    if let Some((reach, order)) = last_base.zip(order).filter(|_| problems.is_empty()) {
        let differences = lakewind_snapshot::differences_from_log(table, key, order, reach, config.buffer_bytes())?;
        if differences > 0 {
            problems.push(format!(
                "{differences} rows of the base at {} differ from the log: delete the folder bases",
                reach.instant
            ));
        }
    }
    Ok(problems)
}
