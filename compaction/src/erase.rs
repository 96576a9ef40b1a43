//! Removes one key from every file of a table, for good.
//!
//! The key's hash is committed first, which fences every writer that doesn't know it yet. So once no live file
//! holds the key, no commit can name one that does, and such files can be deleted at once.

use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::Schema;
use lakewind_config::Mask;
use lakewind_lake::columnar::{ParquetFile, Purpose};
use lakewind_lake::delta::new_file_path;
use lakewind_lake::erasure::Erasures;
use lakewind_lake::schema::{Column, StoredColumn, TableSchema};
use lakewind_lake::{ChangeFile, ColumnType, Error, Result, SourceTime, Store, Table, mask, parallel};
use lakewind_snapshot::{Answer, Question, Request, key_values};

use crate::Compactor;
use crate::clean::unnamed;
use crate::run_writer::{RunEncoder, RunWriter};

#[derive(Default)]
pub struct Erased {
    pub changes: u64,
    pub dead_letters: u64,
    /// When the key had a row: from a time, until before another or for ever.
    pub lived: Vec<(SourceTime, Option<SourceTime>)>,
}

/// Which rows of a stored batch are not of an erased key, unless all are.
fn spared(schema: &TableSchema, rows: &RecordBatch) -> Result<Option<BooleanArray>> {
    let columns =
        schema.stored.iter().filter_map(|stored| Some((&stored.column, rows.column_by_name(&stored.stored_as)?)));
    schema.spares(columns, rows.num_rows())
}

fn holds_key(store: &Store, schema: &TableSchema, path: &str, size_bytes: u64) -> Result<bool> {
    let is_key =
        |stored: &&StoredColumn| schema.erased.key.iter().any(|name| schema.is_same_column(name, &stored.column.name));
    let key = Schema::new(schema.stored.iter().filter(is_key).map(StoredColumn::field).collect::<Vec<_>>());
    let file = ParquetFile::open(store, path, size_bytes)?;
    (0..file.row_groups())
        .try_fold(false, |found, group| Ok(found || spared(schema, &file.read(group, &key)?)?.is_some()))
}

impl Compactor<'_> {
    /// `key` is `COLUMN=VALUE,...`. Running it again is harmless, and finishes one that was cut short.
    pub fn erase(&self, table: &mut Table, key: &str, even_if_absent: bool) -> Result<Erased> {
        let latest = Answer::prepare(
            self.lake,
            self.config,
            &Request::new(table.name().as_str(), Question::History { key: None }),
            self.stopped,
        )?;
        let (columns, mut erased) = (latest.key_columns(), Erased::default());
        let typed = key_values(key, &columns, table)?;
        let mut values = Vec::new();
        for (column, text) in &typed {
            let text = arrow::array::StringArray::from(vec![text.as_str()]);
            let value = match table.schema().masking.mask(&self.config.tables, table.name(), &column.name) {
                Some(hash @ Mask::Hash(_)) => mask::apply(hash, &ColumnType::Text, &(Arc::new(text) as _))?,
                _ if column.kind == ColumnType::Binary => Arc::new(text),
                _ => arrow::compute::cast(&text, &column.kind.arrow())?,
            };
            if value.null_count() > 0 {
                return Err(Error::Usage(format!("the value for {:?} is not of type {}", column.name, column.kind)));
            }
            values.push((
                Column {
                    kind: if column.kind == ColumnType::Binary { ColumnType::Text } else { column.kind.clone() },
                    ..column.clone()
                },
                value,
            ));
        }
        let names: Vec<_> = columns.iter().map(|column| column.name.clone()).collect();
        let hash = table
            .schema()
            .key_hashes(&names, values.iter().map(|(column, value)| (column, value)), 1)?
            .remove(0)
            .unwrap_or_default();
        erased.lived = lifetimes(&latest, &values, &names, &hash)?;
        // A mistyped key would be shut out for good.
        if erased.lived.is_empty() && !even_if_absent && !table.schema().erased.keys.contains(&hash) {
            let name = table.name();
            return Err(Error::NotFound(format!(
                "{name} has never had a row with {key}\n  to erase it all the same, and drop its future changes, add --even-if-absent"
            )));
        }
        table.commit(&[], &[], |schema, _| {
            let renamed: Vec<_> = schema.erased.key.iter().map(|name| schema.renamed(name, SourceTime::MAX)).collect();
            let Erasures { key, keys, .. } = &mut schema.erased;
            if !keys.is_empty() && renamed != names {
                return Err(Error::Usage(format!(
                    "earlier erasures were by the key ({}), and the table's key has changed",
                    key.join(", ")
                )));
            } else if let Err(place) = keys.binary_search(&hash) {
                keys.insert(place, hash.clone());
                key.clone_from(&names);
            }
            Ok(())
        })?;
        while self.erase_from_log(table, &mut erased)? {}
        table.commit(&[], &[], |schema, log| {
            schema.erased.arrival = log.next_version();
            Ok(())
        })?;
        (self.on_progress)(format!("{}: deleting bases and replaced files", table.name()));
        table.folder().list_all("bases")?.iter().try_for_each(|(path, _)| table.folder().delete(path))?;
        let store = table.log().store();
        for (path, _) in unnamed(table.log())? {
            let size = store.get(&path)?.map(|content| content.len() as u64);
            if size.map(|size| holds_key(store, table.schema(), &path, size)).transpose()? == Some(true) {
                store.delete(&path)?;
            }
        }
        erased.dead_letters = self.erase_letters(table, &typed)?;
        Ok(erased)
    }

    /// Rewrites the live files that hold an erased key, and says whether there were any.
    fn erase_from_log(&self, table: &mut Table, erased: &mut Erased) -> Result<bool> {
        table.refresh()?;
        let (state, order) = (table.clone(), self.order(table)?);
        let holding = parallel::map(table.log().files().cloned().collect::<Vec<_>>(), move |file: ChangeFile| {
            Ok(holds_key(state.log().store(), state.schema(), &file.path, file.size_bytes)?.then_some(file))
        })?;
        let holding: Vec<_> = holding.into_iter().flatten().collect();
        let state = table.clone();
        let all = Schema::new(state.schema().log_fields());
        for old in &holding {
            self.check_stop()?;
            (self.on_progress)(format!("{}: rewriting {}", table.name(), old.path));
            let file = ParquetFile::open(state.log().store(), &old.path, old.size_bytes)?;
            let encoder = RunEncoder::new(file.read(0, &all)?.schema(), Purpose::Log, order.clone());
            let new_path = || new_file_path(old.facts.min_ts.day());
            let mut run = RunWriter::new(
                state.log().store(),
                &encoder,
                &new_path,
                [old.facts.min_arrival, old.facts.max_arrival],
            );
            for group in 0..file.row_groups() {
                let rows = file.read(group, &all)?;
                let rows = spared(state.schema(), &rows)?
                    .map_or(Ok(rows.clone()), |spared| filter_record_batch(&rows, &spared))?;
                run.write(encoder.encode(&rows)?)?;
            }
            let mut new = run.finish()?;
            new.iter_mut()
                .for_each(|new| new.facts.run = old.facts.run.clone().filter(|run| run.order == order.name()));
            if self.swap(table, std::slice::from_ref(old), &new, Some(&|_| {}))? {
                erased.changes += old.facts.rows - new.iter().map(|new| new.facts.rows).sum::<u64>();
            }
        }
        Ok(!holding.is_empty())
    }
}

/// The intervals in which the key with `hash` had a row.
fn lifetimes(
    history: &Answer,
    values: &[(Column, arrow::array::ArrayRef)],
    key: &[String],
    hash: &str,
) -> Result<Vec<(SourceTime, Option<SourceTime>)>> {
    let columns = history.key_columns();
    let in_order: Vec<_> =
        key.iter().filter_map(|name| Some(values.iter().find(|(own, _)| own.name == *name)?.1.clone())).collect();
    let is_plain = values.iter().all(|(own, _)| columns.contains(own));
    let history = history.only_keys(&in_order).filter(|_| is_plain).unwrap_or_else(|| history.clone());
    let mut lived = Vec::new();
    history.batches(&mut |rows| {
        let own = columns.iter().filter_map(|column| Some((column, rows.column_by_name(&column.name)?)));
        let hashes = history.table().schema().key_hashes(key, own, rows.num_rows())?;
        let [from, to] =
            [3, 4].map(|index| rows.column(index).as_primitive::<arrow::datatypes::TimestampMicrosecondType>().iter());
        let versions = hashes.iter().zip(rows.column(0).as_string::<i32>()).zip(from.zip(to));
        let live = versions.filter(|((own, op), _)| own.as_deref() == Some(hash) && *op != Some("delete"));
        lived.extend(live.map(|(_, (from, to))| (SourceTime(from.unwrap_or_default()), to.map(SourceTime))));
        Ok(())
    })?;
    Ok(lived)
}
