//! Decodes dead letters again, under settings that may now fit them.

use std::collections::BTreeSet;

use arrow::array::{Array, AsArray, BinaryArray};
use arrow::datatypes::{Int32Type, Int64Type};
use lakewind_config::Source;
use lakewind_lake::dead_letters::LetterFile;
use lakewind_lake::progress::{Counts, PartitionProgress};
use lakewind_lake::{Error, Lake, Result, SourceTime};

use crate::bookkeeper::OpenFile;
use crate::offsets::Input;
use crate::pipeline::Pipeline;
use crate::{Chunk, Settings};

/// Replays are fenced under this name. They keep no progress, and so vouch for no time.
const REPLAYS: &str = ".replays";

/// Stores the changes in one file of letters, at their own times. Letters that still fail take its place.
pub fn replay(lake: &Lake, file: &LetterFile, mut settings: Settings) -> Result<Counts> {
    let facts = &file.facts;
    if facts.withheld {
        return Err(Error::Failed(
            "the messages were withheld, since they may hold masked values: load the table, or dismiss them".into(),
        ));
    }
    settings.table = settings.table.or(facts.read_as.table.clone());
    let lease = lake.lease(REPLAYS, SourceTime::now())?.ok_or(Error::Conflict("another replay is running".into()))?;
    let mut evidence = lake.evidence()?;
    let mut pipeline = Pipeline::open(lake, &facts.source, lease, settings)?;
    let books = &mut pipeline.books;
    // The source's epochs place the changes as if they had come with the rest.
    books.progress.producers = evidence.sources.remove(&facts.source).unwrap_or_default().progress.producers;
    books.file = Some(OpenFile { replayed: Some(facts.after), ..OpenFile::default() });

    let letters = evidence.dead_letters.read(file)?;
    let column =
        |name| letters.column_by_name(name).ok_or_else(|| Error::Failed(format!("{} has no column {name}", file.path)));
    let (partitions, offsets) = (
        column("partition")?.as_primitive::<Int32Type>().values(),
        column("offset")?.as_primitive::<Int64Type>().values(),
    );
    let (keys, values): (&BinaryArray, &BinaryArray) = (column("key")?.as_binary(), column("value")?.as_binary());
    let distinct: Vec<_> = partitions.iter().copied().collect::<BTreeSet<_>>().into_iter().collect();
    for &partition in &distinct {
        books.progress.partitions.push(PartitionProgress {
            topic: facts.topic.clone(),
            partition,
            ..Default::default()
        });
        books.inputs.push(Input { origin: format!("{}/{}", facts.source, facts.topic), partition, id: None });
    }
    // For messages that only the broker had dated.
    let received = Some(facts.received).filter(|_| facts.source != Source::FILES);
    let mut chunk = Chunk::default();
    for row in 0..letters.num_rows() {
        let [key, value] = [keys, values].map(|part| part.is_valid(row).then(|| part.value(row)));
        chunk.push(distinct.partition_point(|&other| other < partitions[row]), offsets[row], received, key, value);
    }
    pipeline.push(chunk)?;
    pipeline.drain()?;
    pipeline.books.release_waiting(SourceTime::now(), |_, _, _| true)?;
    pipeline.books.file.iter_mut().for_each(|open| open.tables.clone_from(&facts.tables));
    pipeline.commit(Some(&format!("letters/{}", file.path)))?;
    evidence.dead_letters.dismiss(vec![file.clone()])?;
    Ok(pipeline.books.progress.counts)
}
