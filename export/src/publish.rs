//! Snapshots into their folders: every table's data first, then the manifests, then `_SUCCESS`.

use lakewind_config::ExportFormat;
use lakewind_lake::coverage::Basis;
use lakewind_lake::{Error, Result, Store, TableName};
use lakewind_snapshot::Answer;
use serde::{Deserialize, Serialize};

use crate::Snapshots;
use crate::delta::DeltaTarget;
use crate::parts::{PartFile, Parts, portable, retyped};
use crate::workers::{Workers, sweep};

pub(crate) const MANIFEST: &str = "_manifest.json";
pub(crate) const SUCCESS: &str = "_SUCCESS";

#[derive(Clone, Debug, Deserialize, Serialize, utoipa::ToSchema)]
pub struct Manifest {
    pub table: TableName,
    pub location: String,
    pub format: ExportFormat,
    pub rows: u64,
    pub checksum: String,
    /// The time that was asked for, and the time of the rows, which is later if they come from a load.
    pub requested: String,
    pub as_of: String,
    pub complete: bool,
    pub basis: Option<Basis>,
    pub pin: String,
    pub files: Vec<PartFile>,
}

/// One table's rows, ready to go to their folder.
struct Staged {
    manifest: Manifest,
    folder: Store,
    /// `None` if the folder has these rows already.
    parts: Option<Parts>,
    delta: Option<DeltaTarget>,
}

/// A last folder such as `dt={day}` is a partition of the table above it. Gives that table's folder, and the column.
pub(crate) fn dated_partition(template: &str) -> Option<(&str, &str)> {
    let (root, last) = template.trim_end_matches('/').rsplit_once('/')?;
    let (column, value) = last.split_once('=')?;
    (value.contains("{day}") || value.contains("{time}")).then_some((root, column))
}

fn is_part(name: &str) -> bool {
    let number = name.strip_prefix("part-").and_then(|name| name.strip_suffix(".parquet"));
    number.is_some_and(|number| number.bytes().all(|digit| digit.is_ascii_digit()))
}

impl Snapshots {
    fn location(&self, template: &str, table: &TableName) -> Result<String> {
        let time = self.time.utc().format("%Y%m%dT%H%M%SZ").to_string();
        let dated = template.replace("{day}", &self.time.date(self.zone).to_string()).replace("{time}", &time);
        if dated.replace("{table}", "").contains(['{', '}']) {
            return Err(Error::Usage(format!("{template:?} may hold only {{table}}, {{day}} and {{time}}")));
        } else if self.answers.len() > 1 && !template.contains("{table}") {
            return Err(Error::Usage(format!("{template:?} has no {{table}}, so several tables would share a folder")));
        }
        Ok(dated.replace("{table}", &table.folder()).trim_end_matches('/').into())
    }

    fn stage(
        &self,
        answer: &Answer,
        template: &str,
        format: ExportFormat,
        workers: Option<&dyn Workers>,
        on_progress: &dyn Fn(f64) -> Result<()>,
    ) -> Result<Staged> {
        let table = answer.table().name().clone();
        let location = self.location(template, &table)?;
        let folder = Store::make(&location)?;
        let names = folder.list_files("")?;
        let partition = location.rsplit_once('/').and_then(|(root, last)| Some((root, last.split_once('=')?)));
        let partition = partition.filter(|_| dated_partition(template).is_some());
        let (columns, delta) = match (format, partition) {
            (ExportFormat::Parquet, _) => {
                if let Some(other) = names.iter().find(|name| !name.starts_with(['_', '.']) && !is_part(name)) {
                    return Err(Error::Failed(format!(
                        "{location} holds {other}, which readers would take for part of the export"
                    )));
                }
                (retyped(answer, |column| portable(&column.kind)), None)
            }
            (ExportFormat::Delta, _) if names.iter().any(|name| is_part(name)) => {
                return Err(Error::Failed(format!(
                    "{location} holds a Parquet export, and readers would find each row twice"
                )));
            }
            (ExportFormat::Delta, partition) => {
                let root = partition.map_or(location.as_str(), |(root, _)| root);
                let target =
                    DeltaTarget::open_partition(root, partition.map(|(_, (name, value))| (name.into(), value.into())))?;
                (target.fit(answer)?, Some(target))
            }
        };
        let parts = match workers {
            Some(workers) => Parts::gather(columns.clone(), workers.write(answer, &columns, &location, on_progress)?),
            None => Parts::stage(answer, columns, on_progress)?,
        };
        let checksum = parts.checksum()?;
        let earlier = folder.get(MANIFEST)?.and_then(|bytes| serde_json::from_slice::<Manifest>(&bytes).ok());
        let same = earlier.filter(|earlier| {
            (&earlier.checksum, earlier.format) == (&checksum, format)
                && earlier
                    .files
                    .iter()
                    .map(|file| file.name.as_str())
                    .chain([SUCCESS])
                    .all(|name| names.iter().any(|own| own == name))
        });
        let manifest = Manifest {
            rows: parts.rows(),
            checksum,
            requested: self.time.to_string(),
            as_of: answer.summary.as_of.to_string(),
            complete: answer.summary.complete,
            basis: self.basis_of(&answer.summary),
            pin: self.pin.clone(),
            files: same.as_ref().map(|same| same.files.clone()).unwrap_or_default(),
            table,
            location,
            format,
        };
        Ok(Staged { manifest, folder, parts: same.is_none().then_some(parts), delta })
    }

    /// Writes each table to the folder that `template` gives it. A folder that has the same rows keeps its files.
    /// `on_progress` is told what is being done, and may end the work with an error.
    pub fn publish(
        &self,
        template: &str,
        format: ExportFormat,
        on_progress: &dyn Fn(String) -> Result<()>,
    ) -> Result<Vec<Manifest>> {
        self.publish_by(None, template, format, on_progress)
    }

    /// With `workers`, no row passes through this machine.
    pub fn publish_by(
        &self,
        workers: Option<&dyn Workers>,
        template: &str,
        format: ExportFormat,
        on_progress: &dyn Fn(String) -> Result<()>,
    ) -> Result<Vec<Manifest>> {
        let mut staged = Vec::new();
        for answer in &self.answers {
            let name = answer.table().name();
            let tell = |done: f64| on_progress(format!("exporting {name}: {:.0}%", done * 100.0));
            staged.push(self.stage(answer, template, format, workers, &tell)?);
        }
        // No reader finds some tables of this run marked whole beside others of an earlier one.
        staged.iter().filter(|table| table.parts.is_some()).try_for_each(|table| table.folder.delete(SUCCESS))?;
        for Staged { manifest, folder, parts, delta } in &mut staged {
            match (parts.take(), delta) {
                (None, _) => {}
                (Some(parts), Some(delta)) => manifest.files = delta.commit(parts, None)?,
                (Some(parts), None) => {
                    manifest.files = parts.put(folder, |index| format!("part-{index:05}.parquet"))?;
                    let is_stale =
                        |name: &&String| is_part(name) && manifest.files.iter().all(|file| file.name != **name);
                    folder.list_files("")?.iter().filter(is_stale).try_for_each(|name| folder.delete(name))?;
                }
            }
        }
        for Staged { manifest, folder, .. } in &staged {
            workers.map_or(Ok(()), |_| sweep(folder))?;
            folder.put(MANIFEST, serde_json::to_vec_pretty(manifest)?.into())?;
        }
        staged.into_iter().map(|table| table.folder.put(SUCCESS, Vec::new().into()).map(|()| table.manifest)).collect()
    }
}
