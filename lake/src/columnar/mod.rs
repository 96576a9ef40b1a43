//! Parquet files, written a row group at a time on any thread, and read by column chunk.

mod reader;
mod writer;

use arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, new_null_array};
use arrow::compute::is_not_null;
use arrow::compute::kernels::zip::zip;
use arrow::datatypes::SchemaRef;

pub use reader::ParquetFile;
pub use writer::{GroupEncoder, Purpose, RowGroup, encode_file, start_file};

use crate::Result;

/// A batch that knows its number of rows even if it has no column.
pub fn batch_of(schema: SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    Ok(RecordBatch::try_new_with_options(schema, columns, &RecordBatchOptions::new().with_row_count(Some(rows)))?)
}

/// The batch with exactly the columns of `schema`; those that it lacks are null.
pub fn conform(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let own: std::collections::HashMap<_, _> =
        batch.schema_ref().fields().iter().map(|field| field.name()).zip(batch.columns()).collect();
    let column = |field: &arrow::datatypes::FieldRef| {
        own.get(field.name()).map_or_else(|| new_null_array(field.data_type(), batch.num_rows()), |&own| own.clone())
    };
    batch_of(schema.clone(), schema.fields().iter().map(column).collect(), batch.num_rows())
}

/// The values of `first`, and those of `rest` where it has none.
pub fn coalesce(first: Option<ArrayRef>, rest: ArrayRef) -> Result<ArrayRef> {
    Ok(match first {
        Some(first) => zip(&is_not_null(&first)?, &first, &rest)?,
        None => rest,
    })
}

/// The memory that a batch's rows need, whatever larger buffers they are sliced from.
pub fn decoded_bytes(batch: &RecordBatch) -> usize {
    batch
        .columns()
        .iter()
        .map(|column| column.to_data().get_slice_memory_size().unwrap_or_else(|_| column.get_buffer_memory_size()))
        .sum()
}

/// Slices of equal length and about `max_bytes` at most. An empty batch gives none.
pub fn split_evenly(batch: &RecordBatch, max_bytes: usize) -> impl Iterator<Item = RecordBatch> {
    let rows = batch.num_rows();
    let length = rows.div_ceil(decoded_bytes(batch).div_ceil(max_bytes).max(1)).max(1);
    (0..rows).step_by(length).map(move |start| batch.slice(start, length.min(rows - start)))
}
