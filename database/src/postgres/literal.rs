//! The lake's types and values, as PostgreSQL reads them.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::DataType;
use lakewind_lake::text::{self, ValueWriter};
use lakewind_lake::{ColumnType, Error, Result, postgres_text};

/// As `format_type` spells it.
pub fn type_name(kind: &ColumnType) -> String {
    match kind {
        ColumnType::Int32 => "integer".into(),
        ColumnType::Float32 => "real".into(),
        ColumnType::Float64 => "double precision".into(),
        ColumnType::Decimal(precision, scale) => format!("numeric({precision},{scale})"),
        ColumnType::Binary => "bytea".into(),
        ColumnType::Time => "time without time zone".into(),
        ColumnType::Timestamp => "timestamp without time zone".into(),
        ColumnType::TimestampTz => "timestamp with time zone".into(),
        ColumnType::List(element) => format!("{}[]", type_name(element)),
        same => same.to_string(),
    }
}

/// Writes values that are not null.
pub fn writer(array: &ArrayRef) -> Result<ValueWriter<'_>> {
    Ok(match array.data_type() {
        DataType::Binary => Box::new(|row, out| postgres_text::bytea(array.as_binary::<i32>().value(row), out)),
        DataType::Date32 | DataType::Timestamp(..) => {
            let write = text::plain(array)?;
            Box::new(move |row, out| {
                let start = out.len();
                write(row, out);
                postgres_text::respell_year(start, out);
            })
        }
        DataType::List(_) => {
            let list = array.as_list::<i32>();
            let write = writer(list.values())?;
            Box::new(move |row, out| {
                let items = list.offsets()[row] as usize..list.offsets()[row + 1] as usize;
                postgres_text::array(items.map(|item| list.values().is_valid(item).then_some(item)), &write, out)
            })
        }
        _ => text::plain(array)?,
    })
}

/// In COPY's text format.
pub fn lines(rows: &RecordBatch) -> Result<Vec<u8>> {
    let writers = rows.columns().iter().map(writer).collect::<Result<Vec<_>>>()?;
    let (mut lines, mut value) = (Vec::new(), Vec::new());
    for row in 0..rows.num_rows() {
        for ((column, write), field) in rows.columns().iter().zip(&writers).zip(rows.schema_ref().fields()) {
            if column.is_null(row) {
                lines.extend_from_slice(b"\\N\t");
                continue;
            }
            value.clear();
            write(row, &mut value);
            for &byte in &value {
                match byte {
                    b'\\' => lines.extend_from_slice(b"\\\\"),
                    b'\t' => lines.extend_from_slice(b"\\t"),
                    b'\n' => lines.extend_from_slice(b"\\n"),
                    b'\r' => lines.extend_from_slice(b"\\r"),
                    0 => {
                        return Err(Error::Failed(format!(
                            "column {} has a NUL character, which PostgreSQL cannot hold",
                            field.name()
                        )));
                    }
                    _ => lines.push(byte),
                }
            }
            lines.push(b'\t');
        }
        lines.pop();
        lines.push(b'\n');
    }
    Ok(lines)
}

pub fn texts(array: &ArrayRef) -> Result<Vec<Option<String>>> {
    Ok(text::each_spelled(array, &writer(array)?))
}
