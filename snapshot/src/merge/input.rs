//! The files that a scan reads, with their footers.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use lakewind_lake::columnar::ParquetFile;
use lakewind_lake::{ChangeFile, Error, Result, Seq, Store};
use parking_lot::Mutex;

use super::piece::{GROUPS_PROPERTY, GroupSummary};

const KEPT_FOOTER_BYTES: usize = 32 << 20;

#[derive(Clone)]
pub struct Input {
    pub store: Store,
    pub file: ChangeFile,
    pub(crate) settled_at: Option<Seq>,
}

pub(crate) struct Footer {
    pub parquet: ParquetFile,
    /// Empty unless the file is sorted.
    pub groups: Vec<GroupSummary>,
}

pub(crate) struct OpenInput {
    pub input: Input,
    pub footer: Arc<Footer>,
}

/// One row group of an input.
pub(crate) type Unit = (Arc<OpenInput>, usize);

/// About what a row group takes in memory.
pub(super) fn whole_bytes((open, _): &Unit) -> u64 {
    open.input.file.facts.decoded_bytes / open.footer.parquet.row_groups() as u64
}

/// By path, which no two files share, and their size in all.
type Footers = (HashMap<String, Arc<Footer>>, usize);

impl Input {
    pub fn new(store: &Store, file: &ChangeFile) -> Self {
        Self { store: store.clone(), file: file.clone(), settled_at: None }
    }

    pub(crate) fn footer(&self) -> Result<Arc<Footer>> {
        let parquet = ParquetFile::open(&self.store, &self.file.path, self.file.size_bytes)?;
        let unlisted = || Error::Failed(format!("{} is sorted but does not list its key ranges", self.file.path));
        let groups = match self.file.facts.run {
            Some(_) => serde_json::from_str(parquet.property(GROUPS_PROPERTY).ok_or_else(unlisted)?)?,
            None => Vec::new(),
        };
        Ok(Arc::new(Footer { parquet, groups }))
    }

    /// For lookups, where reading footers would be most of the work.
    pub(crate) fn kept_footer(&self) -> Result<Arc<Footer>> {
        static KEPT: LazyLock<Mutex<Footers>> = LazyLock::new(Mutex::default);
        if let Some(footer) = KEPT.lock().0.get(&self.file.path) {
            return Ok(footer.clone());
        }
        let footer = self.footer()?;
        let mut kept = KEPT.lock();
        if kept.1 > KEPT_FOOTER_BYTES {
            *kept = Footers::default();
        }
        kept.1 += footer.parquet.held_bytes();
        kept.0.insert(self.file.path.clone(), footer.clone());
        Ok(footer)
    }
}
