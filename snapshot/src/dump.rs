//! Rows from outside the lake, sorted so that they can be compared with a table's state.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{Field, Schema, SchemaRef};
use lakewind_lake::change::{OP, SEQ, TS, repeated_instant};
use lakewind_lake::loads::Spellings;
use lakewind_lake::schema::{Column, StoredColumn};
use lakewind_lake::{Error, Op, Result, Seq, SourceTime, Table, parallel};
use parking_lot::Mutex;

use crate::base::Reach;
use crate::compare::{Comparison, Differences, Side};
use crate::merge::{Block, KeyOrder, Piece, Spool, Window, WindowPlan, with_order};
use crate::projection::Projection;
use crate::state::StateRead;
use crate::table_key::state_order;
use crate::view::View;

/// Where a dump's rows stand when a column's lineage asks: after every alteration.
const DUMP_PLACE: Seq = Seq([i64::MAX - 1; 4]);
/// A dump's size is not known beforehand, so its pieces are sized as for this many batches.
const EXPECTED_BATCHES: usize = 128;

/// A dump that is being taken in. `table` has its schema already: `stored` holds a log column for each of its own.
pub struct SortedDump {
    table: Table,
    key: Vec<String>,
    reach: Reach,
    columns: Vec<Column>,
    spellings: Vec<Spellings>,
    stored: SchemaRef,
    order: Arc<KeyOrder>,
    needs_order: bool,
    budget_bytes: usize,
    spool: Arc<Spool>,
    pieces: Mutex<Vec<Piece>>,
}

impl SortedDump {
    pub fn new(
        table: Table,
        key: Vec<String>,
        at: SourceTime,
        stored: &[StoredColumn],
        spellings: Vec<Spellings>,
        budget_bytes: usize,
    ) -> Result<Self> {
        let reach = Reach { instant: at, arrival: table.last_arrival() };
        let order = state_order(&table, &key, true, reach)?;
        let columns: Vec<_> = stored.iter().map(|stored| stored.column.clone()).collect();
        let needs_order =
            order.needs_order() || Projection::new(table.schema(), columns.clone(), Some(at)).needs_order();
        Ok(Self {
            stored: Arc::new(Schema::new(stored.iter().map(StoredColumn::field).collect::<Vec<_>>())),
            spool: Spool::new(order.clone(), budget_bytes, EXPECTED_BATCHES),
            pieces: Mutex::default(),
            table,
            key,
            reach,
            columns,
            spellings,
            order,
            needs_order,
            budget_bytes,
        })
    }

    pub fn order(&self) -> &Arc<KeyOrder> {
        &self.order
    }

    /// Takes some rows, in the stored form of each column, on any thread.
    pub fn add(&self, mut values: Vec<ArrayRef>) -> Result<()> {
        let lacks_values =
            |(column, values): &(&Column, &ArrayRef)| values.null_count() > 0 && self.key.contains(&column.name);
        if let Some((column, _)) = self.columns.iter().zip(&values).find(lacks_values) {
            let table = self.table.name();
            return Err(Error::Usage(format!(
                "a row in the dump of {table} has no value for its key, {:?}",
                column.name
            )));
        }
        if let Some(spared) = self.table.schema().spares(self.columns.iter().zip(&values), values[0].len())? {
            values = values.iter().map(|values| arrow::compute::filter(values, &spared)).collect::<Result<_, _>>()?;
        }
        let (mut fields, rows) = (self.stored.fields().to_vec(), values[0].len());
        if self.needs_order {
            let times = repeated_instant(SourceTime(0), rows);
            let place = SEQ.map(|name| (name, Arc::new(Int64Array::from_value(DUMP_PLACE.0[0], rows)) as ArrayRef));
            let op = Arc::new(StringArray::new_repeated(Op::Read.as_str(), rows));
            for (name, column) in place.into_iter().chain([(OP, op as ArrayRef), (TS, times)]) {
                fields.push(Arc::new(Field::new(name, column.data_type().clone(), false)));
                values.push(column);
            }
        }
        let batch = RecordBatch::try_new(Arc::new(Schema::new(fields)), values)?;
        let window = Window::of(vec![Block::new(batch.clone(), &self.order)?]);
        let pieces = self.spool.add(&if window.is_as_read() { batch } else { window.all(batch.schema_ref())? })?;
        self.pieces.lock().extend(pieces);
        Ok(())
    }

    /// Hands over how the table's state differs from the dump, in key order. `work` runs on any thread.
    pub fn compare<T: Send + 'static>(
        &self,
        work: impl Fn(Differences) -> Result<T> + Send + Sync + 'static,
        take: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        let projection = Projection::new(self.table.schema(), self.columns.clone(), Some(self.reach.instant));
        let sources = projection.sources();
        let fields = sources.iter().map(StoredColumn::field);
        let stored =
            if self.needs_order { with_order(fields) } else { Arc::new(Schema::new(fields.collect::<Vec<_>>())) };
        let read = StateRead::new(&self.table, self.order.clone(), self.reach, sources, self.budget_bytes);
        let (state, mut pieces) = StateRead { winners_only: !self.key.is_empty(), ..read }.pieces()?;
        let dump = std::mem::take(&mut *self.pieces.lock());
        pieces.extend(dump.into_iter().map(|piece| piece.into_later(Some(DUMP_PLACE))));
        let view = Arc::new(View::plain(projection));
        let comparison = Comparison {
            earlier: Side { state: Some(state), stored: stored.clone(), view: view.clone() },
            later: Side { state: None, stored, view },
            table: self.table.name().to_string(),
            key: self.key.clone(),
            spellings: self.spellings.clone(),
            adds_on: false,
        };
        parallel::for_each(WindowPlan::cut(pieces), move |plan| work(comparison.differences(&plan.load()?)?), take)
    }

    /// The lowest place at which a row's columns all count as they are now.
    pub fn lowest_place(&self) -> Seq {
        if self.needs_order { self.table.schema().last_reshaping(self.reach.instant) } else { Seq::default() }
    }
}
