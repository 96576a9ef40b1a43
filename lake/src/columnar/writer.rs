use std::io::Write;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Float64Type, Schema, SchemaRef, ToByteSlice};
use bytes::Bytes;
use hashbrown::HashSet;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowRowGroupWriterFactory, ArrowWriterOptions, compute_leaves};
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;

use crate::Result;
use crate::change::TS;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// Soon rewritten by compaction: quick to encode.
    Fresh,
    /// Kept long: small.
    Log,
    /// Read by every snapshot: quick to decode.
    Base,
    /// Read by other programs: with statistics, and the compression that most of them know.
    Answer,
}

/// Encodes row groups for files of one schema.
#[derive(Clone)]
pub struct GroupEncoder {
    schema: SchemaRef,
    purpose: Purpose,
}

pub struct RowGroup(Vec<ArrowColumnChunk>);

/// Starts a file for the row groups of `encoder`.
pub fn start_file<W: Write + Send>(sink: W, encoder: &GroupEncoder) -> Result<SerializedFileWriter<W>> {
    Ok(writer(sink, encoder.schema.clone(), WriterProperties::default())?.0)
}

/// A whole file of one row group.
pub fn encode_file(schema: SchemaRef, batches: &[RecordBatch]) -> Result<Bytes> {
    let encoder = GroupEncoder::new(schema, Purpose::Fresh);
    let mut file =
        start_file(Vec::with_capacity(batches.iter().map(super::decoded_bytes).sum::<usize>() / 2), &encoder)?;
    encoder.encode(batches)?.append_to(&mut file)?;
    Ok(file.into_inner()?.into())
}

impl GroupEncoder {
    pub fn new(schema: SchemaRef, purpose: Purpose) -> Self {
        Self { schema, purpose }
    }

    /// Each group chooses its encodings by its own values.
    fn properties(&self, index: usize, sample: Option<&RecordBatch>) -> WriterProperties {
        let field = self.schema.field(index);
        let kind = field.data_type();
        // An answer is sorted by its key, which is usually first. The range of other text tells little.
        let has_range = field.name() == TS || (self.purpose == Purpose::Answer && (index == 0 || kind.is_primitive()));
        let Sample { repeats_often, is_short } =
            sample.map(|batch| Sample::of(batch.column(index))).unwrap_or_default();
        let properties = WriterProperties::builder()
            .set_dictionary_enabled(*kind == DataType::Utf8 && repeats_often)
            .set_offset_index_disabled(true)
            .set_write_batch_size(8192)
            .set_statistics_enabled(if has_range { EnabledStatistics::Chunk } else { EnabledStatistics::None })
            .set_compression(match self.purpose {
                Purpose::Log => Compression::ZSTD(ZstdLevel::default()),
                Purpose::Base => Compression::LZ4_RAW,
                // Snappy would take longer than all the rest of the encoding, to save a few bytes a row.
                Purpose::Fresh | Purpose::Answer if is_short && !repeats_often => Compression::UNCOMPRESSED,
                Purpose::Fresh | Purpose::Answer => Compression::SNAPPY,
            });
        match kind {
            DataType::Utf8 | DataType::Binary => properties.set_encoding(Encoding::DELTA_LENGTH_BYTE_ARRAY),
            // Packed integers gain little from compression.
            _ if kind.is_integer() || kind.is_temporal() || matches!(kind, DataType::Decimal128(..=18, _)) => {
                properties.set_encoding(Encoding::DELTA_BINARY_PACKED).set_compression(Compression::UNCOMPRESSED)
            }
            _ => properties,
        }
        .build()
    }

    /// A column at a time, since each one's writer takes a megabyte or more.
    pub fn encode(&self, batches: &[RecordBatch]) -> Result<RowGroup> {
        let (sample, mut chunks) = (batches.iter().max_by_key(|batch| batch.num_rows()), Vec::new());
        for (index, field) in self.schema.fields().iter().enumerate() {
            let alone = Arc::new(Schema::new([field.clone()]));
            let mut writers =
                writer(std::io::sink(), alone, self.properties(index, sample))?.1.create_column_writers(0)?;
            for batch in batches {
                let leaves = compute_leaves(field, batch.column(index))?;
                writers.iter_mut().zip(&leaves).try_for_each(|(writer, leaf)| writer.write(leaf))?;
            }
            for writer in writers {
                chunks.push(writer.close()?);
            }
        }
        Ok(RowGroup(chunks))
    }
}

fn writer<W: Write + Send>(
    sink: W,
    schema: SchemaRef,
    properties: WriterProperties,
) -> Result<(SerializedFileWriter<W>, ArrowRowGroupWriterFactory)> {
    let options = ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
    Ok(ArrowWriter::try_new_with_options(sink, schema, options)?.into_serialized_writer()?)
}

/// What a few of a column's texts or doubles show.
#[derive(Default)]
struct Sample {
    repeats_often: bool,
    is_short: bool,
}

impl Sample {
    const ROWS: usize = 512;
    const SHORT_BYTES: usize = 10;

    fn of(column: &ArrayRef) -> Self {
        let rows = (0..column.len()).step_by(column.len() / Self::ROWS + 1).filter(|&row| column.is_valid(row));
        let values: Vec<&[u8]> = match column.data_type() {
            DataType::Utf8 => rows.map(|row| column.as_string::<i32>().value(row).as_bytes()).collect(),
            DataType::Float64 => {
                rows.map(|row| column.as_primitive::<Float64Type>().values()[row].to_byte_slice()).collect()
            }
            _ => return Self::default(),
        };
        Self {
            repeats_often: values.iter().collect::<HashSet<_>>().len() * 10 <= values.len() * 9,
            is_short: values.iter().map(|value| value.len()).sum::<usize>() <= values.len() * Self::SHORT_BYTES,
        }
    }
}

impl RowGroup {
    pub fn append_to<W: Write + Send>(self, file: &mut SerializedFileWriter<W>) -> Result<()> {
        let mut group = file.next_row_group()?;
        self.0.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut group))?;
        group.close()?;
        Ok(())
    }
}
