//! Aligned columns for a person to read. The first rows set the widths, so that the rest can stream.

use std::io::Write;

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::SchemaRef;
use lakewind_lake::{Result, text};
use unicode_width::UnicodeWidthStr;

const MEASURED_ROWS: usize = 1000;
/// A longer value is shown whole, and pushes its own row out of line.
const MAX_WIDTH: usize = 60;

pub struct TerminalTable<W> {
    out: W,
    schema: SchemaRef,
    widths: Option<Vec<usize>>,
    waiting: Vec<Vec<String>>,
}

/// Control characters would be commands to the terminal.
fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    text.chars().for_each(|c| if c.is_control() { shown.extend(c.escape_default()) } else { shown.push(c) });
    shown
}

impl<W: Write> TerminalTable<W> {
    pub fn new(out: W, schema: SchemaRef) -> Self {
        let header = schema.fields().iter().map(|field| printable(field.name())).collect();
        Self { out, schema, widths: None, waiting: vec![header] }
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let writers: Vec<_> = batch.columns().iter().map(text::plain).collect::<Result<_>>()?;
        let nulls: Vec<_> = batch.columns().iter().map(|column| column.logical_nulls()).collect();
        let mut value = Vec::new();
        for row in 0..batch.num_rows() {
            let cells = writers.iter().zip(&nulls).map(|(write, nulls)| {
                value.clear();
                if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
                    write(row, &mut value)
                } else {
                    value.extend(b"NULL")
                }
                printable(&String::from_utf8_lossy(&value))
            });
            self.waiting.push(cells.collect());
            if self.waiting.len() > MEASURED_ROWS {
                self.print()?;
            }
        }
        Ok(())
    }

    fn print(&mut self) -> Result<()> {
        let widths = self.widths.get_or_insert_with(|| {
            let width =
                |column: usize| self.waiting.iter().map(|row| row[column].width().min(MAX_WIDTH)).max().unwrap_or(0);
            let widths: Vec<_> = (0..self.schema.fields().len()).map(width).collect();
            self.waiting.insert(1, widths.iter().map(|&width| "-".repeat(width)).collect());
            widths
        });
        for row in self.waiting.drain(..) {
            let cells = row.iter().zip(&*widths).zip(self.schema.fields()).map(|((cell, width), field)| {
                let padding = " ".repeat(width.saturating_sub(cell.width()));
                if field.data_type().is_numeric() { padding + cell } else { format!("{cell}{padding}") }
            });
            writeln!(self.out, "{}", cells.collect::<Vec<_>>().join("  ").trim_end())?;
        }
        Ok(())
    }

    pub fn flush(&mut self) -> Result<()> {
        // The header waits for rows to take its widths from.
        if self.widths.is_some() || self.waiting.len() > 1 {
            self.print()?;
        }
        Ok(self.out.flush()?)
    }

    pub fn finish(mut self) -> Result<W> {
        self.print()?;
        Ok(self.out)
    }
}
