//! One table of a dump, masked as it is read.

use std::sync::Arc;

use arrow::array::ArrayRef;
use lakewind_config::{Config, Mask};
use lakewind_database::Chunk;
use lakewind_lake::loads::Spellings;
use lakewind_lake::schema::{Column, TableSchema};
use lakewind_lake::{ColumnType, Error, Result, Table, mask};

use crate::Dump;

pub(crate) struct MaskedDump<'a> {
    dump: &'a mut dyn Dump,
    index: usize,
    /// A masked column is read in its own type, as the stream reads it, and not as the text that it is stored in.
    unmasked: TableSchema,
    announced: Vec<Column>,
    /// Beside `announced`.
    masks: Arc<[Option<Mask>]>,
    /// The lake's table, once its masks have seen the dump's columns.
    pub table: Table,
}

fn mask_of(table: &Table, config: &Config, column: &str) -> Option<Mask> {
    table.schema().masking.mask(&config.tables, table.name(), column)
}

impl<'a> MaskedDump<'a> {
    /// `known` are the table's columns at the dump's time. It loses those that are hidden.
    pub fn open(
        dump: &'a mut dyn Dump,
        index: usize,
        table: &Table,
        known: &mut Vec<Column>,
        key: &[String],
        config: &Config,
    ) -> Result<Self> {
        let is_plain = |column: &Column| mask_of(table, config, &column.name).is_none();
        let mut unmasked = table.schema().clone();
        unmasked.stored.retain(|stored| is_plain(&stored.column));
        unmasked.shapes.iter_mut().for_each(|shape| shape.columns.retain(is_plain));
        let untyped = |own: &Column| Column {
            kind: if is_plain(own) { own.kind.clone() } else { ColumnType::Unknown },
            ..own.clone()
        };
        let announced = dump.columns(index, &unmasked, &known.iter().map(untyped).collect::<Vec<_>>(), key)?;
        let mut schema = table.schema().clone();
        if config.tables.has_masks(Some(table.name().as_str())) {
            let names: Vec<_> = announced.iter().map(|column| &column.name).collect();
            schema.masking.see(&config.tables, table.name(), &names, true);
        }
        let table = table.with_schema(schema);
        for name in key {
            let allowed = mask_of(&table, config, name).map_or(Ok(()), |mask| mask.allow_on_key(name));
            allowed.map_err(|reason| Error::Usage(format!("{}: {reason}", table.name())))?;
        }
        known.retain(|own| mask_of(&table, config, &own.name) != Some(Mask::Hide));
        let masks = announced.iter().map(|column| mask_of(&table, config, &column.name)).collect();
        Ok(Self { dump, index, unmasked, announced, masks, table })
    }

    /// As they are stored.
    pub fn columns(&self) -> Vec<Column> {
        let shown = self.announced.iter().zip(&*self.masks).filter(|(_, mask)| **mask != Some(Mask::Hide));
        shown
            .map(|(own, mask)| Column { kind: mask.map_or(own.kind.clone(), |_| ColumnType::Text), ..own.clone() })
            .collect()
    }

    pub fn spellings(&mut self) -> Result<Vec<Spellings>> {
        self.dump.spellings(self.index)
    }

    /// Streams the rows. `columns` are [`Self::columns`], perhaps widened.
    pub fn read(&mut self, columns: &[Column], take: &mut dyn FnMut(Chunk) -> Result<()>) -> Result<()> {
        let as_read = |(own, mask): (&Column, &Option<Mask>)| {
            columns.iter().find(|column| column.name == own.name && mask.is_none()).unwrap_or(own).clone()
        };
        let columns: Vec<_> = self.announced.iter().zip(&*self.masks).map(as_read).collect();
        self.dump.read(self.index, &self.unmasked, &columns, &mut |chunk| {
            let masks = self.masks.clone();
            take(Box::new(move || apply(chunk, &masks)))
        })
    }
}

fn apply(chunk: Chunk, masks: &[Option<Mask>]) -> Result<Vec<(ColumnType, ArrayRef)>> {
    let shown = chunk()?.into_iter().zip(masks).filter(|(_, mask)| **mask != Some(Mask::Hide));
    let masked = |((kind, values), mask): ((ColumnType, ArrayRef), &Option<Mask>)| match *mask {
        Some(mask) => Ok((ColumnType::Text, mask::apply(mask, &kind, &values)?)),
        None => Ok((kind, values)),
    };
    shown.map(masked).collect()
}
