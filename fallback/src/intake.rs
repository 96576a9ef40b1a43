//! A dump's rows, typed as the table has them and sorted for comparison.

use std::sync::Arc;

use arrow::array::ArrayRef;
use lakewind_config::Config;
use lakewind_database::Chunk;
use lakewind_lake::loads::{Cut, Spellings};
use lakewind_lake::parallel::{self, Jobs};
use lakewind_lake::schema::{Column, Keying, Sighting, StoredColumn, TableSchema};
use lakewind_lake::{ColumnType, Error, Origin, Result, Seq, SourceTime, Table, TableName};
use lakewind_snapshot::SortedDump;
use lakewind_snapshot::key_of;
use parking_lot::Mutex;

use crate::masked::MaskedDump;

/// Whole tables as of one instant. Each is given by its index among [`Dump::tables`].
pub trait Dump {
    /// Where it comes from, for `_origin`.
    fn label(&self) -> String;

    fn tables(&self) -> Vec<TableName>;

    /// The cut, if the dump was taken earlier. One of a live database has none until it begins.
    fn fixed_cut(&self) -> Option<Cut>;

    fn begin(&mut self) -> Result<Cut>;

    /// The key that the dump knows of: `None` if it doesn't know, and empty if there is none.
    fn key(&self, table: usize) -> Option<Vec<String>>;

    /// `known` are the table's columns at the dump's time, and `key` its key.
    fn columns(&mut self, table: usize, lake: &TableSchema, known: &[Column], key: &[String]) -> Result<Vec<Column>>;

    fn spellings(&mut self, _table: usize) -> Result<Vec<Spellings>> {
        Ok(Vec::new())
    }

    /// Streams the rows. `columns` are those that were announced, perhaps widened. It may be called again.
    fn read(
        &mut self,
        table: usize,
        lake: &TableSchema,
        columns: &[Column],
        take: &mut dyn FnMut(Chunk) -> Result<()>,
    ) -> Result<()>;
}

/// What a dump shows of its table's schema.
pub(crate) struct Shown {
    pub key: Vec<String>,
    pub stored: Vec<StoredColumn>,
    /// The columns that the table has and the dump lacks.
    pub lacking: Vec<String>,
    /// The place of the last change of shape before the dump.
    pub follows: Seq,
    sighting: Option<Sighting>,
    schema: TableSchema,
}

impl Shown {
    fn new(table: &Table, key: Vec<String>, columns: Vec<Column>, known: &[Column], at: SourceTime) -> Self {
        let mut schema = table.schema().clone();
        let follows = schema.last_reshaping(at);
        let lacking = known.iter().filter(|known| columns.iter().all(|column| column.name != known.name));
        let lacking: Vec<_> = lacking.map(|column| column.name.clone()).collect();
        let stored = columns
            .iter()
            .map(|column| StoredColumn { column: column.clone(), ..schema.store(column).clone() })
            .collect();
        let is_same = lacking.is_empty() && columns.iter().all(|column| known.contains(column));
        let sighting =
            (!is_same).then(|| Sighting { seq: follows.after(1), ts: at, columns: columns.into(), whole: true });
        // A nameless origin fits whichever stream comes later.
        schema.origin.get_or_insert(Origin { table: table.name().to_string(), ..Origin::default() });
        Self { key, stored, lacking, follows, sighting, schema }
    }

    pub fn apply(&self, schema: &mut TableSchema) -> Result<()> {
        if schema.erased.keys != self.schema.erased.keys {
            return Err(Error::Conflict("a key of the table was erased while it was loaded".into()));
        }
        schema.absorb_stored(&self.schema)?;
        schema.origin = schema.origin.take().or(self.schema.origin.clone());
        if schema.key.is_empty() {
            schema.key.clone_from(&self.key);
            schema.keying = if self.key.is_empty() { Keying::None } else { schema.keying };
        }
        self.sighting.iter().for_each(|sighting| schema.observe(sighting));
        Ok(())
    }
}

fn key_for(table: &Table, config: &Config, dumped: Option<Vec<String>>) -> Result<Vec<String>> {
    let (own, name) = (key_of(table, config), table.name());
    match table.schema().keying {
        Keying::AppendOnly => Err(Error::Usage(format!("{name} holds events, which a dump cannot replace"))),
        _ if !own.is_empty() || config.tables.key(name.as_str()).is_some() => Ok(own.to_vec()),
        Keying::None => Ok(Vec::new()),
        Keying::Unknown => dumped.ok_or_else(|| {
            Error::Usage(format!(
                "the key of {name} is not known: give it with --key, or set `key = []` under [[table]] if it has none"
            ))
        }),
    }
}

/// Reads one table of a dump. `on_rows` is told how many have been read.
pub(crate) fn take_in(
    dump: &mut dyn Dump,
    index: usize,
    table: &Table,
    at: SourceTime,
    config: &Config,
    on_rows: &dyn Fn(u64) -> Result<()>,
) -> Result<(Arc<SortedDump>, Shown)> {
    let (lake, key) = (table.schema(), key_for(table, config, dump.key(index))?);
    let mut known = lake.columns_at(at);
    let key: Vec<_> = key.iter().map(|name| lake.renamed(name, at)).collect();
    let mut dump = MaskedDump::open(dump, index, table, &mut known, &key, config)?;
    let (table, mut columns) = (&dump.table.clone(), dump.columns());
    if let Some(name) = key.iter().find(|name| columns.iter().all(|column| column.name != **name)) {
        return Err(Error::Usage(format!("the dump of {} has no column {name:?} for its key", table.name())));
    }
    for column in &mut columns {
        let own = known.iter().find(|own| own.name == column.name);
        column.kind = own.map_or(column.kind.clone(), |own| own.kind.join(&column.kind));
    }
    // A value that its column's type can't hold widens the type, and the table is then read again.
    loop {
        let shown = Shown::new(table, key.clone(), columns.clone(), &known, at);
        let mut schema = table.schema().clone();
        shown.apply(&mut schema)?;
        let sorted = Arc::new(SortedDump::new(
            table.with_schema(schema),
            key.clone(),
            at,
            &shown.stored,
            dump.spellings()?,
            config.buffer_bytes(),
        )?);
        let kinds: Arc<[ColumnType]> = columns.iter().map(|column| column.kind.clone()).collect();
        let widest = Arc::new(Mutex::new(kinds.to_vec()));
        let (mut jobs, mut rows) = (Jobs::default(), 0);
        let mut collect = |jobs: &mut Jobs<u64>, keep: usize| {
            while let Some(count) = jobs.next_beyond(keep)? {
                rows += count;
                on_rows(rows)?;
            }
            Ok(())
        };
        dump.read(&columns, &mut |chunk| {
            let (sorted, kinds, widest) = (sorted.clone(), kinds.clone(), widest.clone());
            jobs.spawn(move || add(chunk()?, &sorted, &kinds, &widest));
            collect(&mut jobs, parallel::depth())
        })?;
        collect(&mut jobs, 0)?;
        let widest = widest.lock().clone();
        if *widest == *kinds {
            return Ok((sorted, shown));
        }
        columns.iter_mut().zip(widest).for_each(|(column, kind)| column.kind = kind);
    }
}

fn add(
    columns: Vec<(ColumnType, ArrayRef)>,
    sorted: &SortedDump,
    kinds: &[ColumnType],
    widest: &Mutex<Vec<ColumnType>>,
) -> Result<u64> {
    let rows = columns.first().map_or(0, |(_, values)| values.len());
    let mut widest = widest.lock();
    widest.iter_mut().zip(&columns).for_each(|(widest, (own, _))| *widest = widest.join(own));
    let fits = **widest == *kinds;
    drop(widest);
    if fits && rows > 0 {
        sorted.add(
            columns.iter().zip(kinds).map(|((own, values), kind)| own.restore(values, kind)).collect::<Result<_>>()?,
        )?;
    }
    Ok(rows as u64)
}
