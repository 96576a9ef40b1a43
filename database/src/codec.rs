//! From a database's text to Arrow, by way of the decoders that streams use.

use std::sync::Arc;

use arrow::array::ArrayRef;
use lakewind_ingest::decode::buffer::ColumnBuilder;
use lakewind_ingest::decode::value::Value;
use lakewind_ingest::decode::wire::{DecimalStrings, Unit, Wire};
use lakewind_lake::columnar::coalesce;
use lakewind_lake::schema::Column;
use lakewind_lake::{ColumnType, Error, Result};

use crate::dialect::{Dialect, Held};
use crate::spelling::{self, Spell};

pub const CHUNK_BYTES: usize = 4 << 20;

/// Writes an array as JSON, with its elements respelled.
type WriteArray = fn(&[u8], Spell, &mut Vec<u8>) -> Option<()>;

pub struct Codec {
    pub wire: Wire,
    pub spell: Spell,
    pub array: Option<WriteArray>,
}

impl Codec {
    pub fn new(wire: Wire, spell: Spell) -> Self {
        Self { wire, spell, array: None }
    }

    pub fn text() -> Self {
        Self::new(Wire::Text, spelling::text)
    }

    pub fn number(wire: Wire) -> Self {
        Self::new(wire, spelling::number)
    }

    /// An untyped stream has bytes as base64.
    pub fn binary(wire: Wire, spell: Spell, held: &Held) -> Self {
        Self::new(if held.is_untyped() { Wire::Text } else { wire }, spell)
    }

    /// An untyped stream has the double nearest to a float's shortest digits.
    pub fn float(held: &Held) -> Self {
        Self::new(if held.is_untyped() { Wire::Float64 } else { Wire::Float32 }, spelling::float::<f32>)
    }

    pub fn decimal(precision: u32, scale: i32, held: &Held) -> Self {
        match held.dialect {
            Dialect::Maxwell => Self::number(Wire::Untyped),
            _ if held.by_debezium() && held.is(ColumnType::Float64) => Self::number(Wire::Float64),
            Dialect::Schemaless => Self::new(Wire::Text, spelling::unscaled),
            _ => Self::new(Wire::Decimal { precision, scale, strings: DecimalStrings::Digits }, spelling::text),
        }
    }

    pub fn date(held: &Held) -> Self {
        match held.dialect {
            Dialect::Maxwell => Self::text(),
            Dialect::Schemaless => Self::new(Wire::Int64, spelling::days),
            _ => Self::new(Wire::Date, spelling::dated),
        }
    }

    pub fn time(unit: Unit, held: &Held) -> Self {
        match held.dialect {
            Dialect::Maxwell | Dialect::Ums => Self::text(),
            Dialect::Schemaless if unit == Unit::Millis => Self::new(Wire::Int64, spelling::time_count::<1000>),
            Dialect::Schemaless => Self::new(Wire::Int64, spelling::time_count::<1>),
            Dialect::Debezium => Self::new(Wire::Time(Unit::Micros), spelling::time_count::<1>),
            Dialect::Plain => Self::new(Wire::Time(Unit::Micros), spelling::text),
        }
    }

    pub fn timestamp(unit: Unit, held: &Held) -> Self {
        match held.dialect {
            Dialect::Maxwell => Self::text(),
            Dialect::Schemaless if unit == Unit::Millis => Self::new(Wire::Int64, spelling::timestamp_count::<1000>),
            Dialect::Schemaless => Self::new(Wire::Int64, spelling::timestamp_count::<1>),
            _ => Self::new(Wire::Timestamp(Unit::Micros), spelling::dated),
        }
    }

    /// Of a time that is printed in UTC.
    pub fn instant() -> Self {
        Self::new(Wire::LocalTimestamp("UTC".parse().expect("UTC is a zone")), spelling::dated)
    }
}

/// One column of a dump.
pub struct Field {
    pub name: String,
    /// The SQL that selects it.
    pub expression: String,
    pub codec: Codec,
}

pub fn columns(fields: &[Field]) -> Vec<Column> {
    fields.iter().map(|field| Column { name: field.name.clone(), kind: field.codec.wire.column_type() }).collect()
}

pub fn select_list(fields: &[Field]) -> String {
    fields.iter().map(|field| field.expression.as_str()).collect::<Vec<_>>().join(", ")
}

/// Builds the columns of one chunk.
pub struct Decoder {
    fields: Arc<[Field]>,
    builders: Vec<ColumnBuilder>,
    /// By column, the values that have no spelling in the stream. They keep the database's text.
    misfits: Vec<Option<ColumnBuilder>>,
    spelled: Vec<u8>,
    scratch: Vec<u8>,
}

impl Decoder {
    pub fn new(fields: Arc<[Field]>) -> Self {
        Self {
            builders: fields.iter().map(|field| ColumnBuilder::new(field.codec.wire.clone())).collect(),
            misfits: fields.iter().map(|_| None).collect(),
            fields,
            spelled: Vec::new(),
            scratch: Vec::new(),
        }
    }

    /// Sets a value that is not null.
    #[inline]
    pub fn set(&mut self, row: usize, column: usize, printed: &[u8]) -> Result<()> {
        let codec = &self.fields[column].codec;
        self.spelled.clear();
        let value = match codec.array {
            None => (codec.spell)(printed, &mut self.spelled),
            Some(write) => write(printed, codec.spell, &mut self.spelled).map(|()| Value::Nested(&self.spelled)),
        };
        match value.map(|value| self.builders[column].set(row, value, &mut self.scratch)) {
            Some(Ok(_)) => Ok(()),
            _ => self.set_misfit(row, column, printed),
        }
    }

    #[cold]
    fn set_misfit(&mut self, row: usize, column: usize, printed: &[u8]) -> Result<()> {
        let misfits = self.misfits[column].get_or_insert_with(|| ColumnBuilder::new(Wire::Text));
        misfits.set(row, Value::Text(printed), &mut self.scratch).map(drop).map_err(Error::Failed)
    }

    pub fn finish(self, rows: usize) -> Result<Vec<(ColumnType, ArrayRef)>> {
        let finish = |(builder, misfits): (ColumnBuilder, Option<ColumnBuilder>)| {
            let (kind, values) = builder.finish_joined(rows)?;
            let Some(misfits) = misfits else { return Ok((kind, values)) };
            let (text, misfits) = misfits.finish_joined(rows)?;
            let values = coalesce(Some(misfits), kind.restore(&values, &text)?)?;
            Ok((text, values))
        };
        let finished = self.builders.into_iter().zip(self.misfits).map(finish).zip(self.fields.iter());
        finished
            .map(|(column, field): (Result<_>, _)| {
                column.map_err(|error| Error::Failed(format!("column {} cannot be read: {error}", field.name)))
            })
            .collect()
    }
}
