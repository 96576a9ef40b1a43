//! An answer that is known to be allowed: its columns, its filter, and the ways that its rows leave.

mod jobs;
mod net;
mod split;

use std::io::Write;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef};
use datafusion::logical_expr::Expr;
use lakewind_config::{Access, Audited, Config, OnSchemaChange};
use lakewind_lake::change::OP;
use lakewind_lake::schema::Column;
use lakewind_lake::time::iso;
use lakewind_lake::{Error, Result, SourceTime, Table, TableName, budget, parallel};
use serde::Serialize;

use crate::access::{Masks, RowRule};
use crate::base::Reach;
use crate::cursor::Cursor;
use crate::filter::Filter;
use crate::merge::{KeyOrder, KeyRange, KeySet};
use crate::output::{Encoder, OutputFormat, Sink};
use crate::request::{Question, Request};
use crate::table_key::{key_needed, key_of, state_order};
use crate::{lead, narrow};

/// All reads together may hold this many buffers, which is half of `memory`.
const READS_SHARE: u64 = 8;
/// A window, merged and encoded.
const WINDOW_BYTES: u64 = 16 << 20;
const LOOKUP_BYTES: u64 = 4 << 20;

pub use split::Share;

/// What is said of an answer beside its rows.
#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    pub rows: u64,
    #[serde(serialize_with = "iso")]
    pub as_of: SourceTime,
    pub complete: bool,
    /// Whether `complete` rests on a source's silence, and not on evidence.
    pub assumed: bool,
    #[serde(serialize_with = "iso")]
    pub complete_through: Option<SourceTime>,
    pub pin: String,
    pub cursor: Option<String>,
}

impl Summary {
    /// What holds for all of `parts`, with no rows counted. With none, it is as of `time`.
    pub fn together<'a>(parts: impl Iterator<Item = &'a Summary> + Clone, time: SourceTime, pin: String) -> Self {
        Self {
            rows: 0,
            as_of: parts.clone().map(|part| part.as_of).max().unwrap_or(time),
            complete: parts.clone().all(|part| part.complete),
            assumed: parts.clone().any(|part| part.assumed),
            complete_through: parts.map(|part| part.complete_through).min().flatten(),
            pin,
            cursor: None,
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Snapshot,
    /// From this time.
    Slice(SourceTime),
    Net(SourceTime),
    /// From one cursor to another.
    Arrivals(Cursor, Cursor),
    Bootstrap(Cursor),
    History,
}

impl Kind {
    pub fn cursor(self) -> Option<Cursor> {
        if let Self::Arrivals(_, end) | Self::Bootstrap(end) = self { Some(end) } else { None }
    }

    /// The table's columns in an answer up to `to`, and the time whose shape they have.
    pub fn columns(self, table: &Table, to: SourceTime) -> (Vec<Column>, SourceTime) {
        let schema = table.schema();
        let shape_time = schema.held_at(OnSchemaChange::Ignore).map_or(to, |held| held.min(to));
        let from = match self {
            Self::Snapshot | Self::Net(_) | Self::Bootstrap(_) => shape_time,
            Self::Slice(from) => from,
            Self::Arrivals(after, end) => after.files(end, table).map(|file| file.facts.min_ts).min().unwrap_or(to),
            Self::History => SourceTime::MIN,
        };
        let mut columns = schema.columns_between(from.min(shape_time), to);
        if shape_time < to {
            let kept = schema.columns_at(shape_time);
            columns.retain(|column| kept.iter().any(|kept| kept.name == column.name));
        }
        (columns, shape_time)
    }
}

#[derive(Clone)]
pub struct Answer {
    pub summary: Summary,
    table: Table,
    kind: Kind,
    reach: Reach,
    key: Vec<String>,
    /// What brings a row's versions together, where that is needed.
    order: Option<Arc<KeyOrder>>,
    keys: Option<Arc<KeySet>>,
    range: KeyRange,
    /// As the caller sees them.
    columns: Vec<Column>,
    true_columns: Vec<Column>,
    masks: Arc<Masks>,
    rule: Option<Arc<RowRule>>,
    access: Access,
    shape_time: SourceTime,
    lead: Vec<FieldRef>,
    /// In a net slice, the column of old values.
    before: Option<FieldRef>,
    shown: SchemaRef,
    filter: Option<Arc<Filter>>,
    /// Whether a value that the lake never saw is an error, rather than a null and a warning.
    strict: bool,
    budget_bytes: usize,
}

fn fields(columns: &[Column]) -> impl Iterator<Item = FieldRef> {
    columns.iter().map(|column| Arc::new(column.field()))
}

impl Answer {
    pub(crate) fn new(
        table: Table,
        config: &Config,
        request: &Request,
        kind: Kind,
        reach: Reach,
        summary: Summary,
    ) -> Result<Self> {
        let key = key_of(&table, config).to_vec();
        let order = match kind {
            Kind::Slice(_) | Kind::Arrivals(..) => None,
            Kind::History if key.is_empty() => {
                return Err(key_needed(table.name().as_str(), "a history is of a key"));
            }
            _ => Some(state_order(&table, &key, config.tables.key(table.name().as_str()).is_some(), reach)?),
        };
        let (true_columns, shape_time) = kind.columns(&table, reach.instant);
        let (masks, rule) = (Arc::new(Masks::of(&table, config)?), RowRule::of(&table, config)?.map(Arc::new));
        let columns = masks.seen(&true_columns);
        let lead = match kind {
            Kind::Snapshot => Vec::new(),
            Kind::Net(_) => vec![lead::field(OP, DataType::Utf8, &columns)],
            Kind::History => lead::history_fields(&columns),
            _ => lead::order_fields(&columns),
        };
        let available: Vec<_> = lead.iter().cloned().chain(fields(&columns)).collect();
        let mut shown = match &request.columns {
            Some(list) => choose(&available, &lead, list, table.name())?,
            None => available.clone(),
        };
        let before = matches!(kind, Kind::Net(_)).then(|| {
            let old = shown.iter().filter(|field| !lead.contains(field)).cloned().collect();
            lead::field("_before", DataType::Struct(old), &columns)
        });
        shown.extend(before.clone());
        let mut answer = Self {
            strict: !matches!(
                request.question,
                Question::Latest | Question::History { .. } | Question::Arrivals { .. }
            ) && !request.allow_incomplete,
            shown: Arc::new(Schema::new(shown)),
            budget_bytes: config.buffer_bytes(),
            keys: None,
            range: KeyRange::default(),
            filter: None,
            summary,
            table,
            kind,
            reach,
            key,
            order,
            columns,
            true_columns,
            masks,
            rule,
            access: config.access.clone(),
            shape_time,
            lead,
            before,
        };
        let one_key = match &request.question {
            Question::History { key: Some(values) } => {
                Some(narrow::condition(values, &answer.key_columns(), &answer.table)?)
            }
            _ => None,
        };
        let conditions = one_key.iter().chain(&request.filter).cloned();
        if let Some(sql) = conditions.reduce(|key, filter| format!("({key}) and ({filter}\n)")) {
            let zone = request.zone(config.timezone)?;
            // Read alone first, so that it cannot close the bracket around it.
            request
                .filter
                .as_ref()
                .filter(|_| one_key.is_some())
                .map(|own| Filter::new(own, &available, zone))
                .transpose()?;
            answer = answer.filtered(Filter::new(&sql, &available, zone)?);
        }
        Ok(answer)
    }

    fn filtered(&self, filter: Filter) -> Self {
        let narrowed = self.narrow(std::slice::from_ref(&filter.expression));
        Self { filter: Some(Arc::new(filter)), ..narrowed }
    }

    pub fn schema(&self) -> SchemaRef {
        self.shown.clone()
    }

    pub fn table(&self) -> &Table {
        &self.table
    }

    /// The table's own columns in this answer, whether or not they are shown.
    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// The key's columns, as they are named in this answer.
    pub fn key_columns(&self) -> Vec<Column> {
        let schema = self.table.schema();
        let is_it = |column: &Column, name: &str| schema.is_same_column(&column.name, name);
        self.key.iter().filter_map(|name| self.columns.iter().rfind(|column| is_it(column, name))).cloned().collect()
    }

    /// Whether this is a consumer's page, and nothing has arrived for it.
    pub fn is_caught_up(&self) -> bool {
        matches!(self.kind, Kind::Arrivals(after, end) if after == end)
    }

    /// The answer with only some of its columns, which are then all that is read.
    pub fn keep_columns(&self, indexes: &[usize]) -> Result<Self> {
        Ok(Self { shown: Arc::new(self.shown.project(indexes)?), ..self.clone() })
    }

    /// Skips the keys that `conditions` rule out. Rows that fail them may still come.
    pub fn narrow(&self, conditions: &[Expr]) -> Self {
        let key = self.key_columns();
        let names: Vec<_> = key.iter().map(|column| column.name.as_str()).collect();
        let values = narrow::keys(conditions, &names).filter(|_| self.keys.is_none());
        values.and_then(|values| self.only_keys(&values)).unwrap_or_else(|| self.clone())
    }

    /// The answer for exactly these keys, given as a column for each of [`Self::key_columns`], unless they can't be looked up.
    pub fn only_keys(&self, values: &[ArrayRef]) -> Option<Self> {
        let (order, key) = (self.order.as_ref()?, self.key_columns());
        // Under another type, a key that is equal here may not be equal there.
        let is_comparable = |(column, compared): (&Column, &FieldRef)| {
            let own = column.kind.arrow();
            (own == *compared.data_type() && !own.is_floating())
                || (own.is_integer() && compared.data_type().is_integer())
        };
        let fits = !key.is_empty()
            && key.len() == self.key.len()
            && key.iter().zip(order.columns().fields()).all(is_comparable);
        // Looking up a masked key would tell whether it is there.
        let fits = fits && key.iter().all(|column| self.masks.on(&column.name).is_none());
        let keys = fits.then(|| KeySet::of(order, values).ok())??;
        Some(Self { keys: Some(Arc::new(keys)), ..self.clone() })
    }

    /// About what the read holds at once: a few windows, and a row group of each run.
    fn working_bytes(&self) -> u64 {
        let stored: u64 = match self.kind {
            _ if self.keys.is_some() => LOOKUP_BYTES,
            Kind::Arrivals(after, end) => after.files(end, &self.table).map(|file| file.facts.decoded_bytes).sum(),
            _ => self.table.log().files().map(|file| file.facts.decoded_bytes).sum(),
        };
        stored.min(parallel::depth() as u64 * WINDOW_BYTES + self.budget_bytes as u64 / 2)
    }

    fn audit(&self) {
        let (what, from) = match self.kind {
            _ if self.is_caught_up() => return,
            Kind::Snapshot => ("snapshot", None),
            Kind::Slice(from) => ("changes", Some(from.to_string())),
            Kind::Net(from) => ("net changes", Some(from.to_string())),
            Kind::Arrivals(after, _) => ("changes", Some(after.text(&self.table))),
            Kind::Bootstrap(_) => ("bootstrap", None),
            Kind::History => ("history", None),
        };
        let read = self.shown.fields().iter().chain(self.filter.iter().flat_map(|filter| filter.schema.fields()));
        let read: Vec<_> = read.map(|field| field.name()).collect();
        self.access.audit(|token| Audited {
            time: SourceTime::now().to_string(),
            token,
            table: self.table.name().to_string(),
            what: what.into(),
            from,
            as_of: Some(self.summary.as_of.to_string()),
            columns: self
                .columns
                .iter()
                .map(|column| column.name.clone())
                .filter(|name| read.contains(&name))
                .collect(),
            pin: Some(self.summary.pin.clone()),
        });
    }

    /// Hands over the rows in order, after `encode` has had them on any thread, with how far it is from 0 to 1.
    pub fn stream<T: Send + 'static>(
        &self,
        encode: impl Fn(RecordBatch) -> Result<T> + Send + Sync + 'static,
        mut take: impl FnMut(T, f64) -> Result<()>,
    ) -> Result<Summary> {
        let _memory = budget::reserve(self.working_bytes(), READS_SHARE * self.budget_bytes as u64)?;
        self.audit();
        let (jobs, mut summary, mut done) = (self.jobs()?, self.summary.clone(), 0);
        let total = jobs.len() as f64;
        let work =
            move |job: crate::merge::Job<RecordBatch>| job().and_then(|rows| Ok((rows.num_rows(), encode(rows)?)));
        parallel::for_each(jobs, work, |(rows, encoded)| {
            summary.rows += rows as u64;
            done += 1;
            take(encoded, f64::from(done) / total)
        })?;
        Ok(summary)
    }

    pub fn batches(&self, take: &mut dyn FnMut(RecordBatch) -> Result<()>) -> Result<Summary> {
        self.stream(Ok, |rows, _| if rows.num_rows() == 0 { Ok(()) } else { take(rows) })
    }

    /// Streams the rows to `out`, telling `on_progress` how far it is, from 0 to 1.
    pub fn write(&self, format: OutputFormat, out: impl Write + Send, on_progress: &dyn Fn(f64)) -> Result<Summary> {
        let mut sink = Sink::new(format, self.schema(), out)?;
        let summary = self.write_into(&mut sink, on_progress)?;
        sink.finish().map(|()| summary)
    }

    /// Adds the rows to an output that goes on after them.
    pub fn write_into<W: Write + Send>(&self, sink: &mut Sink<W>, on_progress: &dyn Fn(f64)) -> Result<Summary> {
        let encoder: Encoder = sink.encoder(self.schema())?;
        self.stream(
            move |rows| encoder.encode(rows),
            |encoded, done| {
                on_progress(done);
                sink.write(encoded)
            },
        )
    }
}

/// The listed columns. Changes keep their leading columns, first unless the list places them.
fn choose(available: &[FieldRef], always: &[FieldRef], list: &str, table: &TableName) -> Result<Vec<FieldRef>> {
    let mut chosen: Vec<FieldRef> = Vec::new();
    for name in list.split(',') {
        let named = |name: &str| available.iter().find(|field| field.name() == name);
        let Some(field) = named(name).or_else(|| named(name.trim())) else {
            let names: Vec<_> = available.iter().map(|field| field.name().as_str()).collect();
            return Err(Error::Usage(format!(
                "{table} has no column {name:?} at that time; it has {}",
                names.join(", ")
            )));
        };
        if chosen.contains(field) {
            return Err(Error::Usage(format!("the column {name:?} is listed twice")));
        }
        chosen.push(field.clone());
    }
    Ok(always.iter().filter(|field| !chosen.contains(field)).chain(&chosen).cloned().collect())
}
