//! One owner for each source or job, fenced through numbered records.
//!
//! Each write claims the next number by put-if-absent, so a frozen owner finds its number taken.
//! Clocks only decide when a standby tries; they are never what keeps the data right.

use std::fs::File;
use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use uuid::Uuid;

use crate::progress::Progress;
use crate::{Error, Result, SourceTime, Store};

const RENEW_EVERY: Duration = Duration::from_secs(3);
const LAPSES_AFTER: Duration = Duration::from_secs(9);
/// A reader that has just listed a record should still find it.
const RECORDS_KEPT: u64 = 4;

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct SourceRecord {
    /// `None` after a clean stop.
    owner: Option<Uuid>,
    pub written: SourceTime,
    pub progress: Progress,
}

fn record_path(number: u64) -> String {
    format!("{number:020}.json")
}

fn numbers(folder: &Store) -> Result<Vec<u64>> {
    Ok(folder.list_files("")?.iter().filter_map(|name| name.strip_suffix(".json")?.parse().ok()).collect())
}

/// Owners keep this file locked, which tells a restart on the same machine that they are gone.
fn lock_path(owner: Uuid) -> std::path::PathBuf {
    std::env::temp_dir().join(format!("lakewind-{owner}.lock"))
}

impl SourceRecord {
    /// The newest record in `folder`, and its number.
    pub(crate) fn latest(folder: &Store) -> Result<(u64, Self)> {
        for _ in 0..16 {
            let Some(&number) = numbers(folder)?.last() else { return Ok((0, Self::default())) };
            if let Some(bytes) = folder.get(&record_path(number))? {
                return Ok((number, serde_json::from_slice(&bytes)?));
            }
        }
        Err(Error::Failed("a source's progress record is listed but cannot be read".into()))
    }

    pub fn is_owned(&self, now: SourceTime) -> bool {
        let died_here = |owner| File::open(lock_path(owner)).is_ok_and(|file| file.try_lock_shared().is_ok());
        self.owner.is_some_and(|owner| now < self.written.plus(LAPSES_AFTER) && !died_here(owner))
    }
}

struct Holder {
    folder: Store,
    number: u64,
    record: SourceRecord,
}

impl Holder {
    fn write(&mut self) -> Result<()> {
        self.record.written = SourceTime::now();
        let number = self.number + 1;
        let created = self.folder.create(&record_path(number), serde_json::to_vec(&self.record)?.into())?;
        // Old numbers are deleted and so free again: the claim only counts if it is the newest.
        let stored = numbers(&self.folder)?;
        if !created || stored.last().is_some_and(|&newest| newest > number) {
            return Err(Error::Conflict("another node has taken the source over".into()));
        }
        self.number = number;
        stored
            .into_iter()
            .filter(|old| old + RECORDS_KEPT <= number)
            .try_for_each(|old| self.folder.delete(&record_path(old)))
    }
}

/// The right to write a source's progress. It renews itself, and is given up when dropped.
pub struct Lease {
    holder: Arc<Mutex<Holder>>,
    _stops_renewal: Sender<()>,
    _alive: Option<NamedTempFile>,
}

impl Lease {
    /// Takes the source, unless it has an owner at `now`.
    pub(crate) fn acquire(folder: Store, now: SourceTime) -> Result<Option<Self>> {
        let (number, mut record) = SourceRecord::latest(&folder)?;
        if record.is_owned(now) {
            return Ok(None);
        }
        let owner = Uuid::new_v4();
        // Without the lock file a restart only waits for the lease to lapse.
        let alive = File::create_new(lock_path(owner)).ok().and_then(|file| {
            let file = NamedTempFile::from_parts(file, tempfile::TempPath::try_from_path(lock_path(owner)).ok()?);
            file.as_file().lock().ok().map(|()| file)
        });
        let previous = record.owner.replace(owner);
        let mut holder = Holder { folder, number, record };
        match holder.write() {
            Err(Error::Conflict(_)) => return Ok(None),
            other => other?,
        }
        if let Some(previous) = previous {
            let _ = std::fs::remove_file(lock_path(previous));
        }
        let holder = Arc::new(Mutex::new(holder));
        let (stop, stopped) = channel();
        let renewed = holder.clone();
        std::thread::Builder::new().name("lease".into()).spawn(move || {
            while stopped.recv_timeout(RENEW_EVERY / 6) == Err(RecvTimeoutError::Timeout) {
                let mut holder = renewed.lock();
                if SourceTime::now() >= holder.record.written.plus(RENEW_EVERY)
                    && matches!(holder.write(), Err(Error::Conflict(_)))
                {
                    holder.record.owner = None;
                    return;
                }
            }
        })?;
        Ok(Some(Self { holder, _stops_renewal: stop, _alive: alive }))
    }

    pub fn progress(&self) -> Progress {
        self.holder.lock().record.progress.clone()
    }

    /// Fails if the lease has been lost, as it may be after the process was frozen.
    pub fn check(&self) -> Result<()> {
        let mut holder = self.holder.lock();
        match holder.record.owner {
            None => Err(Error::Conflict("another node has taken the job over".into())),
            Some(_) if SourceTime::now() >= holder.record.written.plus(2 * RENEW_EVERY) => holder.write(),
            Some(_) => Ok(()),
        }
    }

    /// Changes the stored progress. Nothing is written if `change` leaves it as it is.
    pub fn update(&self, change: impl FnOnce(&mut Progress)) -> Result<()> {
        let mut holder = self.holder.lock();
        if holder.record.owner.is_none() {
            return Err(Error::Conflict("another node has taken the source over".into()));
        }
        let before = holder.record.progress.clone();
        change(&mut holder.record.progress);
        if holder.record.progress == before { Ok(()) } else { holder.write() }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut holder = self.holder.lock();
        if holder.record.owner.take().is_some() {
            // If this fails, the lease lapses by itself.
            let _ = holder.write();
        }
    }
}
