//! Deletes the files that nothing will read again, once running readers have had their time.

use std::collections::HashSet;

use lakewind_lake::delta::{DeltaLog, FileFacts, ORPHANS_KEPT_FOR};
use lakewind_lake::{Result, SourceTime, Table};
use lakewind_snapshot::base::Bases;

use crate::Compactor;

const LISTS: &str = "replaced";

/// Notes files, by their paths in the table's folder, that have just stopped counting. A crash before this leaves orphans.
pub(crate) fn list_replaced(table: &Table, paths: impl Iterator<Item = String>) -> Result<()> {
    let paths: Vec<_> = paths.collect();
    let list = format!("{LISTS}/{:020}-{}.json", SourceTime::now().0, uuid::Uuid::new_v4().simple());
    if paths.is_empty() { Ok(()) } else { table.folder().put_json(&list, &paths) }
}

/// The data files under a log that it does not name, with when each was written. `log` is read after the listing.
pub(crate) fn unnamed<Facts: FileFacts>(log: &DeltaLog<Facts>) -> Result<Vec<(String, SourceTime)>> {
    let (mut files, mut log) = (log.store().list_all("")?, log.clone());
    log.refresh()?;
    files.retain(|(path, _)| path.starts_with("_date=") && !log.has(path));
    Ok(files)
}

impl Compactor<'_> {
    /// Deletes the files that were replaced `keep_replaced` before `now`, and old log entries. Gives the number of objects.
    pub fn clean_replaced(&self, table: &Table, now: SourceTime) -> Result<usize> {
        let (folder, mut deleted) = (table.folder(), 0);
        let replaced_at = |name: &String| name.split('-').next()?.parse().ok().map(SourceTime);
        let is_due = |name: &String| replaced_at(name).is_some_and(|time| time.plus(self.config.keep_replaced) <= now);
        for list in folder.list_files(LISTS)?.into_iter().take_while(is_due).map(|name| format!("{LISTS}/{name}")) {
            self.check_stop()?;
            let paths: Vec<String> = folder.get_json(&list)?.unwrap_or_default();
            deleted += folder.each(paths, |path| folder.delete(&path))?.len();
            folder.delete(&list)?;
        }
        Ok(deleted + table.log().forget_old_entries(now)?)
    }

    /// Deletes the dead letters' old log entries and orphans.
    pub fn clean_letters(&self, now: SourceTime) -> Result<()> {
        let letters = self.lake.dead_letters()?;
        letters.log().forget_old_entries(now)?;
        let mut orphans =
            unnamed(letters.log())?.into_iter().filter(|(_, written)| written.plus(ORPHANS_KEPT_FOR) <= now);
        orphans.try_for_each(|(path, _)| letters.log().store().delete(&path))
    }

    /// As [`Self::clean_replaced`], and the files that a crash has orphaned, which takes a listing of the whole table.
    pub fn clean(&self, table: &mut Table, now: SourceTime) -> Result<usize> {
        let deleted = self.clean_replaced(table, now)?;
        let mut orphans: Vec<_> =
            unnamed(table.log())?.into_iter().map(|(path, written)| (format!("log/{path}"), written)).collect();
        let in_bases = table.folder().list_all("bases/data")?;
        let mut named = HashSet::new();
        let bases = Bases::list(table)?;
        for base in bases.reaches.iter().map(|&reach| bases.any(reach)) {
            named.extend(base?.iter().flat_map(|base| base.files()).map(|file| format!("bases/{}", file.path)));
        }
        let lists: Vec<_> = table.folder().list_files(LISTS)?.iter().map(|name| format!("{LISTS}/{name}")).collect();
        for list in table.folder().get_all(&lists)?.into_iter().flatten() {
            named.extend(serde_json::from_slice::<Vec<String>>(&list)?);
        }
        orphans.extend(in_bases);
        orphans.retain(|(path, written)| written.plus(ORPHANS_KEPT_FOR) <= now && !named.contains(path));
        orphans.iter().try_for_each(|(path, _)| self.check_stop().and_then(|()| table.folder().delete(path)))?;
        Ok(deleted + orphans.len())
    }
}
