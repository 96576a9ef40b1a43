//! Small files into large sorted ones, and bases, which change no answer; retention, erasure and clean-up.
//!
//! ```
//! use lakewind_compaction::{Compactor, Effort};
//!
//! let folder = tempfile::tempdir()?;
//! let lake = lakewind_lake::Lake::create(folder.path().to_str().unwrap())?;
//! let compactor = Compactor { lake: &lake, config: &Default::default(), stopped: &|| false, on_progress: &|_| {} };
//! for mut table in lake.tables()? {
//!     compactor.compact(&mut table, Effort::Full)?;
//! }
//! # Ok::<(), lakewind_lake::Error>(())
//! ```

mod background;
mod bases;
mod clean;
mod erase;
mod erase_letters;
mod retain;
mod rewrite;
mod run_writer;

use std::sync::Arc;

use lakewind_config::Config;
use lakewind_lake::schema::TableSchema;
use lakewind_lake::{ChangeFile, Error, Lake, Result, Table};
use lakewind_snapshot::key_of;
use lakewind_snapshot::merge::KeyOrder;

pub use background::maintain;
pub use erase::Erased;
pub use run_writer::{RunEncoder, RunWriter, SortedGroup};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effort {
    /// Only what is worth its cost while changes keep coming.
    Routine,
    /// Every file that is unsorted or small.
    Full,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Report {
    pub files_read: usize,
    pub files_written: usize,
    pub bases: usize,
}

pub struct Compactor<'a> {
    pub lake: &'a Lake,
    pub config: &'a Config,
    /// Work ends with [`Error::Abandoned`] soon after this turns true.
    pub stopped: &'a dyn Fn() -> bool,
    /// Told what is being done.
    pub on_progress: &'a dyn Fn(String),
}

impl Compactor<'_> {
    pub fn compact(&self, table: &mut Table, effort: Effort) -> Result<Report> {
        let mut report = Report::default();
        let (key, order) = (key_of(table, self.config).to_vec(), self.order(table)?);
        // One state for all the days, so that the order fits every file in it.
        let planned = table.clone();
        for files in rewrite::plan(&planned, order.name(), effort) {
            let written = self.rewrite(&planned, &files, order.clone())?;
            if self.swap(table, &files, &written, None)? {
                (report.files_read, report.files_written) =
                    (report.files_read + files.len(), report.files_written + written.len());
            }
        }
        if !key.is_empty() {
            report.bases = self.write_bases(table, &key, effort)?;
            if report != Report::default() || effort == Effort::Full {
                self.thin_bases(table, order.name())?;
            }
        }
        Ok(report)
    }

    /// The order of the table's sorted files.
    fn order(&self, table: &Table) -> Result<Arc<KeyOrder>> {
        let key = key_of(table, self.config);
        Ok(Arc::new(if key.is_empty() { KeyOrder::by_seq(table, key) } else { KeyOrder::by_key(table, key) }?))
    }

    /// Commits new files in place of old ones, and says whether it did. If another writer came first, they are deleted.
    fn swap(
        &self,
        table: &mut Table,
        old: &[ChangeFile],
        new: &[ChangeFile],
        change: Option<&dyn Fn(&mut TableSchema)>,
    ) -> Result<bool> {
        match table.replace(old, new, change) {
            Err(Error::Conflict(_)) => {
                new.iter().try_for_each(|file| table.log().store().delete(&file.path)).map(|()| false)
            }
            Err(error) => Err(error),
            Ok(()) => clean::list_replaced(table, old.iter().map(|file| format!("log/{}", file.path))).map(|()| true),
        }
    }

    fn check_stop(&self) -> Result<()> {
        if (self.stopped)() { Err(Error::Abandoned) } else { Ok(()) }
    }
}
