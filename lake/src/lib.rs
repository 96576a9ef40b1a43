//! The change model and its order, table schemas, files and commits, and progress.
//!
//! ```
//! let folder = tempfile::tempdir()?;
//! let lake = lakewind_lake::Lake::create(folder.path().to_str().unwrap())?;
//! assert!(lake.table_names()?.is_empty());
//! # Ok::<(), lakewind_lake::Error>(())
//! ```

mod audit;
pub mod budget;
pub mod change;
pub mod columnar;
pub mod coverage;
pub mod dead_letters;
pub mod delta;
mod disk;
pub mod erasure;
mod error;
pub mod facts;
pub mod lease;
pub mod lineage;
pub mod loads;
pub mod mask;
mod name;
pub mod operations;
pub mod parallel;
pub mod postgres_text;
pub mod progress;
mod records;
pub mod schema;
mod shapes;
mod store;
mod table;
pub mod text;
pub mod time;
pub mod types;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub use change::{Op, Seq};
pub use error::{Error, Result};
pub use facts::{ChangeFacts, ChangeFile};
pub use name::{Origin, TableName};
pub use records::{Record, Records};
pub use store::{Store, request_counts};
pub use table::Table;
pub use time::SourceTime;
pub use types::ColumnType;

use coverage::Evidence;
use dead_letters::DeadLetters;
use lease::{Lease, SourceRecord};

/// The version of the stored form that this build reads and writes.
pub const FORMAT: u32 = 1;
const MARKER: &str = "lakewind.json";

#[derive(Deserialize, Serialize)]
struct Marker {
    format: u32,
}

#[derive(Clone)]
pub struct Lake {
    store: Store,
    /// As last read, so that only later commits are read again.
    tables: Arc<Mutex<HashMap<TableName, Table>>>,
    dead_letters: Arc<Mutex<Option<DeadLetters>>>,
}

impl Lake {
    /// Opens the lake in a folder or at an `s3://`, `gs://` or `az://` URL.
    pub fn open(location: &str) -> Result<Self> {
        let missing = || {
            Error::NotFound(format!(
                "there is no lake at {location}\n  make one with `lakewind ingest` or `lakewind serve`, or name another with --lake"
            ))
        };
        let store = Store::open(location, false)?.ok_or_else(missing)?;
        Self::marked(store)?.ok_or_else(missing)
    }

    /// Opens the lake, making it if there is none.
    pub fn create(location: &str) -> Result<Self> {
        Self::create_in(Store::make(location)?)
    }

    pub fn create_in(store: Store) -> Result<Self> {
        let marker = bytes::Bytes::from(serde_json::to_vec(&Marker { format: FORMAT })?);
        let lake = match Self::marked(store.clone())? {
            Some(lake) => lake,
            None => {
                store.create(MARKER, marker.clone())?;
                Self::marked(store)?.ok_or_else(|| Error::Failed(format!("the store did not keep {MARKER}")))?
            }
        };
        lake.store.require_put_if_absent(MARKER, marker).map(|()| lake)
    }

    fn marked(store: Store) -> Result<Option<Self>> {
        let Some(marker) = store.get(MARKER)? else { return Ok(None) };
        match serde_json::from_slice::<Marker>(&marker)?.format {
            FORMAT => Ok(Some(Self { store, tables: Arc::default(), dead_letters: Arc::default() })),
            other => Err(Error::Failed(format!(
                "the lake has format {other}, and this build reads format {FORMAT}: upgrade Lakewind"
            ))),
        }
    }

    /// Includes tables whose first commit is still to come.
    pub fn table_names(&self) -> Result<Vec<TableName>> {
        Ok(self.store.list_folders("tables")?.iter().filter_map(|folder| TableName::from_folder(folder)).collect())
    }

    /// A table, which need not exist yet.
    pub fn table(&self, name: &TableName) -> Result<Table> {
        let earlier = self.tables.lock().get(name).cloned();
        let table = match earlier {
            Some(mut table) => table.refresh().map(|_| table)?,
            None => Table::open(&self.store, name.clone())?,
        };
        if table.exists() {
            self.tables.lock().insert(name.clone(), table.clone());
        }
        Ok(table)
    }

    pub fn existing_table(&self, name: &TableName) -> Result<Table> {
        let table = self.table(name)?;
        if table.exists() {
            return Ok(table);
        }
        let wanted = name.as_str().to_lowercase();
        let is_close = |other: &TableName| {
            other != name && other.as_str().to_lowercase().rsplit('.').next() == wanted.rsplit('.').next()
        };
        let hint = self
            .table_names()?
            .into_iter()
            .find(is_close)
            .map_or("`lakewind tables` lists them".into(), |other| format!("did you mean {other}?"));
        Err(Error::NotFound(format!("there is no table {name}; {hint}")))
    }

    pub fn tables(&self) -> Result<Vec<Table>> {
        self.tables_among(self.table_names()?)
    }

    /// Those of the named tables that exist.
    pub fn tables_among(&self, names: Vec<TableName>) -> Result<Vec<Table>> {
        Ok(self.store.each(names, |name| self.table(&name))?.into_iter().filter(Table::exists).collect())
    }

    /// The tables whose names match a glob, of which there must be one.
    pub fn tables_matching(&self, pattern: &str) -> Result<Vec<Table>> {
        match self.tables_among(self.names_matching(pattern)?)? {
            none if none.is_empty() => Ok(vec![self.existing_table(&TableName::new(pattern)?)?]),
            tables => Ok(tables),
        }
    }

    pub fn names_matching(&self, pattern: &str) -> Result<Vec<TableName>> {
        let glob = pattern.parse::<lakewind_config::TablePattern>().ok();
        let names = self.table_names()?;
        Ok(match names.iter().find(|name| name.as_str() == pattern) {
            Some(name) => vec![name.clone()],
            None => {
                names.into_iter().filter(|name| glob.as_ref().is_some_and(|glob| glob.matches(name.as_str()))).collect()
            }
        })
    }

    pub fn dead_letters(&self) -> Result<DeadLetters> {
        let earlier = self.dead_letters.lock().clone();
        let letters = earlier.map_or_else(|| DeadLetters::open(&self.store), DeadLetters::refreshed)?;
        Ok(self.dead_letters.lock().insert(letters).clone())
    }

    fn source_folder(&self, source: &str) -> Result<Store> {
        self.store.folder(&format!("sources/{source}"))
    }

    /// Takes a source, unless another node owns it at `now`.
    pub fn lease(&self, source: &str, now: SourceTime) -> Result<Option<Lease>> {
        Lease::acquire(self.source_folder(source)?, now)
    }

    pub fn evidence(&self) -> Result<Evidence> {
        let record =
            |source: String| SourceRecord::latest(&self.source_folder(&source)?).map(|(_, record)| (source, record));
        let records = self.store.each(self.store.list_folders("sources")?, record)?;
        let (jobs, sources) = records.into_iter().partition::<BTreeMap<_, _>, _>(|(name, _)| name.starts_with('.'));
        let now = SourceTime::now();
        // Letters are committed before the progress that passes them, so they are read after it.
        let (dead_letters, accepted_gaps) =
            self.store.both(|| self.dead_letters(), || self.store.list_files("accepted-gaps"))?;
        Ok(Evidence {
            sources,
            running: jobs.into_iter().filter(|(_, record)| record.is_owned(now)).map(|(name, _)| name).collect(),
            dead_letters,
            accepted_gaps,
        })
    }

    pub fn is_leased(&self, name: &str) -> Result<bool> {
        Ok(SourceRecord::latest(&self.source_folder(name)?)?.1.is_owned(SourceTime::now()))
    }

    /// Deletes the records of a lease that nobody will take again.
    pub fn forget_lease(&self, name: &str) -> Result<()> {
        self.source_folder(name)?.clear()
    }

    /// Takes the right to a job that only one node may do, unless another has it.
    pub fn job_lease(&self, job: &str) -> Result<Option<Lease>> {
        Lease::acquire(self.job_folder(job)?, SourceTime::now())
    }

    pub fn is_job_running(&self, job: &str) -> Result<bool> {
        Ok(SourceRecord::latest(&self.job_folder(job)?)?.1.is_owned(SourceTime::now()))
    }

    pub fn forget_job(&self, job: &str) -> Result<()> {
        self.job_folder(job)?.clear()
    }

    fn job_folder(&self, job: &str) -> Result<Store> {
        self.store.folder(&format!("leases/{}", name::escape(job)))
    }

    pub fn records<T: Record>(&self) -> Result<Records<T>> {
        Ok(Records::new(self.store.folder(T::FOLDER)?))
    }

    /// Writes, reads, lists and deletes an object.
    pub fn try_store(&self) -> Result<()> {
        let (folder, name) = (self.store.folder("check")?, uuid::Uuid::new_v4().to_string());
        folder.create(&name, name.clone().into())?;
        let is_seen = folder.get(&name)?.is_some() && folder.list_files("")?.contains(&name);
        folder.delete(&name)?;
        is_seen.then_some(()).ok_or(Error::Failed("the store does not show an object right after it is written".into()))
    }

    /// Lets later times be complete without the gap's changes.
    pub fn accept_gap(&self, source: &str, gap: &progress::Gap) -> Result<()> {
        self.store.put_json(&format!("accepted-gaps/{}", gap.id(source)), gap)
    }
}
