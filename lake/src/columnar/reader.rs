use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema};
use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder, RowSelection,
};
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaDataReader};
use parquet::file::reader::{ChunkReader, Length};

use crate::store::Fetching;
use crate::{Error, Result, Store};

/// The first request takes this much of a file's end: most footers, and small files whole.
const TAIL_BYTES: u64 = 128 << 10;
/// Fewer rows are read by skipping the others.
const MIN_SIFTED_ROWS: usize = 256;

/// A stored Parquet file whose footer has been read.
pub struct ParquetFile {
    store: Store,
    path: String,
    metadata: ArrowReaderMetadata,
    whole: Option<Bytes>,
    /// By row group and columns.
    ahead: Mutex<HashMap<(usize, Vec<usize>), Fetching>>,
}

impl ParquetFile {
    pub fn open(store: &Store, path: &str, size_bytes: u64) -> Result<Self> {
        let mut tail_bytes = TAIL_BYTES;
        loop {
            let range = size_bytes.saturating_sub(tail_bytes)..size_bytes;
            let tail = store.get_ranges(path, &[range])?.remove(0);
            let mut footer = ParquetMetaDataReader::new();
            match footer.try_parse_sized(&tail, size_bytes) {
                Err(ParquetError::NeedMoreData(needed)) if needed as u64 > tail_bytes => tail_bytes = needed as u64,
                Err(error) => return Err(Error::Failed(format!("{path}: {error}"))),
                Ok(()) => {
                    let metadata = ArrowReaderMetadata::try_new(Arc::new(footer.finish()?), ArrowReaderOptions::new())?;
                    return Ok(Self {
                        store: store.clone(),
                        path: path.into(),
                        metadata,
                        whole: (tail.len() as u64 == size_bytes).then_some(tail),
                        ahead: Mutex::default(),
                    });
                }
            }
        }
    }

    /// About what it holds in memory.
    pub fn held_bytes(&self) -> usize {
        self.metadata.metadata().memory_size() + self.whole.as_ref().map_or(0, Bytes::len)
    }

    pub fn row_groups(&self) -> usize {
        self.metadata.metadata().num_row_groups()
    }

    pub fn property(&self, key: &str) -> Option<&str> {
        self.metadata
            .metadata()
            .file_metadata()
            .key_value_metadata()?
            .iter()
            .find(|pair| pair.key == key)?
            .value
            .as_deref()
    }

    /// No column type has more than one leaf, so columns and leaves are numbered alike.
    fn columns(&self, wanted: &Schema) -> Vec<usize> {
        let wanted: HashSet<_> = wanted.fields().iter().map(|field| field.name()).collect();
        let fields = self.metadata.schema().fields();
        (0..fields.len()).filter(|&index| wanted.contains(fields[index].name())).collect()
    }

    fn ranges(&self, row_group: usize, columns: &[usize]) -> Vec<Range<u64>> {
        let group = self.metadata.metadata().row_group(row_group);
        columns
            .iter()
            .map(|&index| group.column(index).byte_range())
            .map(|(start, length)| start..start + length)
            .collect()
    }

    /// Starts fetching what a read of the same columns will need.
    pub fn fetch_ahead(&self, row_group: usize, wanted: &Schema) {
        let columns = self.columns(wanted);
        if self.whole.is_none()
            && let Some(fetching) = self.store.fetch_ahead(&self.path, || self.ranges(row_group, &columns))
        {
            self.ahead.lock().insert((row_group, columns), fetching);
        }
    }

    /// One row group, with those columns of `wanted` that the file has.
    pub fn read(&self, row_group: usize, wanted: &Schema) -> Result<RecordBatch> {
        self.read_rows(row_group, wanted, None)
    }

    /// The same, with only the `rows` that are set, of which there must be one.
    pub fn read_rows(&self, row_group: usize, wanted: &Schema, rows: Option<&BooleanBuffer>) -> Result<RecordBatch> {
        let (columns, group) = (self.columns(wanted), self.metadata.metadata().row_group(row_group));
        let chunks = match &self.whole {
            Some(whole) => vec![(0, whole.clone())],
            None => {
                let ranges = self.ranges(row_group, &columns);
                let begun = self.ahead.lock().remove(&(row_group, columns.clone()));
                let fetched = begun.map_or_else(|| self.store.get_ranges(&self.path, &ranges), Fetching::wait)?;
                ranges.iter().map(|range| range.start).zip(fetched).collect()
            }
        };
        let count = rows.map_or(group.num_rows() as usize, BooleanBuffer::count_set_bits);
        let is_sifted = (MIN_SIFTED_ROWS..group.num_rows() as usize / 2).contains(&count);
        let metadata = if is_sifted { self.keeping_dictionaries(row_group)? } else { self.metadata.clone() };
        let mut builder = ParquetRecordBatchReaderBuilder::new_with_metadata(Chunks(chunks), metadata)
            .with_projection(ProjectionMask::leaves(self.metadata.parquet_schema(), columns.iter().copied()))
            .with_row_groups(vec![row_group])
            .with_batch_size(count);
        if let Some(rows) = rows {
            let ranges = rows.set_slices().map(|(start, end)| start..end);
            builder = builder.with_row_selection(RowSelection::from_consecutive_ranges(ranges, rows.len()));
        }
        let mut reader = builder.build()?;
        let batch = reader.next().unwrap_or_else(|| Err(ParquetError::General("a row group is empty".into()).into()));
        let batch = batch.map_err(|error| Error::Failed(format!("{}: {error}", self.path)))?;
        if !is_sifted {
            return Ok(batch);
        }
        let schema = Arc::new(self.metadata.schema().project(&columns)?);
        let plain = batch.columns().iter().zip(schema.fields()).map(|(column, field)| cast(column, field.data_type()));
        super::batch_of(schema.clone(), plain.collect::<Result<_, _>>()?, count)
    }

    /// Rows are dropped only after they are decoded, and this spares spelling out the texts of those.
    fn keeping_dictionaries(&self, row_group: usize) -> Result<ArrowReaderMetadata> {
        let chunks = self.metadata.metadata().row_group(row_group).columns();
        let field = |(field, chunk): (&FieldRef, &ColumnChunkMetaData)| match (
            field.data_type(),
            chunk.dictionary_page_offset(),
        ) {
            (DataType::Utf8, Some(_)) => {
                Field::new_dictionary(field.name(), DataType::Int32, DataType::Utf8, field.is_nullable()).into()
            }
            _ => field.clone(),
        };
        let schema = Schema::new(self.metadata.schema().fields().iter().zip(chunks).map(field).collect::<Fields>());
        let options = ArrowReaderOptions::new().with_schema(Arc::new(schema));
        Ok(ArrowReaderMetadata::try_new(self.metadata.metadata().clone(), options)?)
    }
}

/// The fetched parts of a file, by their offsets.
struct Chunks(Vec<(u64, Bytes)>);

impl Chunks {
    fn from(&self, start: u64) -> parquet::errors::Result<Bytes> {
        let chunk = self.0[..self.0.partition_point(|(offset, _)| *offset <= start)].last();
        chunk
            .filter(|(offset, bytes)| start - offset <= bytes.len() as u64)
            .map(|(offset, bytes)| bytes.slice((start - offset) as usize..))
            .ok_or_else(|| ParquetError::EOF(format!("offset {start} is outside the column chunks")))
    }
}

impl Length for Chunks {
    fn len(&self) -> u64 {
        self.0.last().map_or(0, |(offset, bytes)| offset + bytes.len() as u64)
    }
}

impl ChunkReader for Chunks {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        Ok(self.from(start)?.reader())
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        self.from(start)?.get_bytes(0, length)
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, StringArray};
    use arrow::compute::filter_record_batch;

    use super::*;
    use crate::columnar::encode_file;

    #[test]
    fn chosen_rows_are_the_same_however_many_they_are() {
        const ROWS: usize = 30_000;
        let texts =
            |text: fn(usize) -> Option<String>| Arc::new((0..ROWS).map(text).collect::<StringArray>()) as ArrayRef;
        let rows = RecordBatch::try_from_iter([
            ("few", texts(|row| (row % 7 > 0).then(|| (row % 5).to_string()))),
            ("none", texts(|_| None)),
            ("outgrows its dictionary", texts(|row| Some(format!("{:0200}", if row < ROWS / 2 { 0 } else { row })))),
        ])
        .unwrap();
        let (store, content) = (
            Store::new(Arc::new(object_store::memory::InMemory::new())),
            encode_file(rows.schema(), std::slice::from_ref(&rows)).unwrap(),
        );
        store.put("file", content.clone()).unwrap();
        let file = ParquetFile::open(&store, "file", content.len() as u64).unwrap();
        for every in [1, 3, 100, 1000] {
            let chosen = BooleanBuffer::collect_bool(ROWS, |row| row % every == 0);
            let read = file.read_rows(0, rows.schema_ref(), Some(&chosen)).unwrap();
            assert_eq!(read.columns(), filter_record_batch(&rows, &chosen.into()).unwrap().columns(), "1 in {every}");
        }
    }
}
