//! Dumps of the simulated database.

use std::io::{Seek, Write};

use lakewind_database::Chunk;
use lakewind_fallback::{Dump, FileDump};
use lakewind_lake::loads::{Cut, CutPlace};
use lakewind_lake::schema::{Column, TableSchema};
use lakewind_lake::{Result, TableName};

use super::database::key;
use super::{Simulation, table_name};
use crate::support::message::time;

pub trait Dumped {
    fn dump(&mut self, files: &mut Vec<FileDump>) -> Result<Cut>;

    /// What happens while a table is being read.
    fn go_on(&mut self) -> Result<()> {
        Ok(())
    }
}

pub struct LiveDump<'a> {
    source: &'a mut dyn Dumped,
    files: Vec<FileDump>,
    /// A second reading is with ingest paused.
    was_read: [bool; 2],
}

impl<'a> LiveDump<'a> {
    pub fn of(source: &'a mut dyn Dumped) -> Self {
        Self { source, files: Vec::new(), was_read: [false; 2] }
    }
}

impl Simulation {
    /// Dumps each table to a file.
    pub fn dump(&mut self, files: &mut Vec<FileDump>) -> Result<Cut> {
        let Simulation { database, world, random, .. } = self;
        let at = time(database.second);
        for table in 0..2 {
            let mut file = tempfile::tempfile()?;
            let rows: String = database.rows_at(table, database.second).iter().map(|row| format!("{row}\n")).collect();
            let header = ["id,amount,body", "sku,line,amount,body"][table];
            file.write_all(if rows.is_empty() { header } else { &rows }.as_bytes()).and_then(|()| file.rewind())?;
            files.push(FileDump::new(file, "dump", table_name(table), at, Vec::new(), chrono_tz::UTC, &world.config));
        }
        let place = match database.is_postgres {
            true => CutPlace::Transactions { next: database.transaction, open: Vec::new() },
            false => CutPlace::Binlog { server: 1, position: [1, database.position] },
        };
        database.second += 1;
        Ok(Cut { place: random.bool().then_some(place), ..Cut::at(at) })
    }
}

impl Dump for LiveDump<'_> {
    fn label(&self) -> String {
        "simulated".into()
    }

    fn tables(&self) -> Vec<TableName> {
        (0..2).map(table_name).collect()
    }

    fn fixed_cut(&self) -> Option<Cut> {
        None
    }

    fn begin(&mut self) -> Result<Cut> {
        self.source.dump(&mut self.files)
    }

    fn key(&self, table: usize) -> Option<Vec<String>> {
        Some(key(table, 0).as_object().unwrap().keys().cloned().collect())
    }

    fn columns(&mut self, table: usize, lake: &TableSchema, known: &[Column], key: &[String]) -> Result<Vec<Column>> {
        self.files[table].columns(0, lake, known, key)
    }

    fn read(
        &mut self,
        table: usize,
        lake: &TableSchema,
        columns: &[Column],
        take: &mut dyn FnMut(Chunk) -> Result<()>,
    ) -> Result<()> {
        if !std::mem::replace(&mut self.was_read[table], true) {
            self.source.go_on()?;
        }
        self.files[table].read(0, lake, columns, take)
    }
}
