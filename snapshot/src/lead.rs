//! The columns that come before a table's own, in answers that are changes.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, FieldRef};
use lakewind_lake::change::{OFFSET, OP, ORIGIN, PARTITION, SOURCE_TS, TS, instant_type, system_named};
use lakewind_lake::facts::OrderColumns;
use lakewind_lake::schema::Column;
use lakewind_lake::{Op, Result, Seq};

/// What a history shows of where each version came from.
pub(crate) const PROVENANCE: [&str; 4] = [SOURCE_TS, ORIGIN, PARTITION, OFFSET];

/// The name takes another underscore while the table has a column of that name.
pub(crate) fn field(name: &str, kind: DataType, own: &[Column]) -> FieldRef {
    let mut name = name.to_string();
    while own.iter().any(|column| column.name == name) {
        name.insert(0, '_');
    }
    Arc::new(Field::new(name, kind, true))
}

/// `_op`, `_ts` and `_seq`.
pub(crate) fn order_fields(own: &[Column]) -> Vec<FieldRef> {
    [(OP, DataType::Utf8), (TS, instant_type()), ("_seq", DataType::Utf8)]
        .map(|(name, kind)| field(name, kind, own))
        .into()
}

pub(crate) fn history_fields(own: &[Column]) -> Vec<FieldRef> {
    let interval = ["_valid_from", "_valid_to"].map(|name| field(name, instant_type(), own));
    let provenance = system_named(&PROVENANCE).map(|stored| field(stored.name(), stored.data_type().clone(), own));
    order_fields(own).into_iter().chain(interval).chain(provenance).collect()
}

pub(crate) fn ops(ops: impl Iterator<Item = Op>) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(ops.map(|op| if op == Op::Before { Op::Delete } else { op }.as_str())))
}

pub(crate) fn order_columns(stored: &RecordBatch) -> Result<Vec<ArrayRef>> {
    let order = OrderColumns::of(stored)?;
    let seqs: Vec<_> = (0..stored.num_rows()).map(|row| order.seq(row).text()).collect();
    let offsets = OffsetBuffer::from_repeated_length(Seq::TEXT_BYTES, seqs.len());
    let seqs = StringArray::try_new(offsets, seqs.into_flattened().into(), None)?;
    let times = stored.column(stored.schema_ref().index_of(TS)?).clone();
    Ok(vec![ops((0..stored.num_rows()).map(|row| order.op(row))), times, Arc::new(seqs)])
}
