//! What `tables` and `status` say, on the command line and over HTTP.

use lakewind_config::{Config, Scope};
use lakewind_lake::coverage::{Basis, Evidence};
use lakewind_lake::operations::{Node, Outlet, PausedSource};
use lakewind_lake::progress::{Counts, Gap};
use lakewind_lake::schema::Column;
use lakewind_lake::time::iso;
use lakewind_lake::{Lake, Origin, Result, SourceTime, Table, TableName};
use serde::Serialize;

use crate::access::{self, Masks};
use crate::consumers::{self, ConsumerStatus};
use crate::key_of;
use crate::refusal::holdback;

/// A table that is loaded often shows only its last loads.
const LOADS_SHOWN: usize = 100;

#[derive(Serialize, utoipa::ToSchema)]
pub struct Status {
    pub timezone: String,
    /// The nodes that ingest, with the sources that each is to read.
    pub nodes: Vec<Node>,
    pub sources: Vec<SourceStatus>,
    pub tables: Vec<TableStatus>,
    pub consumers: Vec<ConsumerStatus>,
}

#[derive(Serialize, utoipa::ToSchema)]
pub struct LoadStatus {
    #[serde(serialize_with = "iso")]
    pub at: SourceTime,
    pub rows: Option<u64>,
    pub differences: Option<u64>,
}

/// What goes into a table, and what comes out.
#[derive(Default, Serialize, utoipa::ToSchema)]
pub struct Lineage {
    pub sources: Vec<Feed>,
    pub exports: Vec<String>,
    pub mirrors: Vec<String>,
    pub consumers: Vec<String>,
}

#[derive(Serialize, utoipa::ToSchema)]
pub struct Feed {
    pub name: String,
    pub topics: Vec<String>,
}

#[derive(Serialize, utoipa::ToSchema)]
pub struct SourceStatus {
    pub name: String,
    pub running: bool,
    pub paused: bool,
    /// Offsets on the broker that are not stored yet.
    pub lag: i64,
    #[serde(flatten)]
    pub counts: Counts,
    pub trouble: Option<String>,
    pub partitions: Vec<PartitionStatus>,
    pub gaps: Vec<GapStatus>,
}

#[derive(Serialize, utoipa::ToSchema)]
pub struct PartitionStatus {
    pub topic: String,
    pub partition: i32,
    pub next_offset: i64,
    pub lag: i64,
}

#[derive(Serialize, utoipa::ToSchema)]
pub struct GapStatus {
    pub id: String,
    pub table: Option<TableName>,
    pub topic: String,
    #[serde(serialize_with = "iso")]
    pub after: Option<SourceTime>,
    #[serde(serialize_with = "iso")]
    pub until: Option<SourceTime>,
    pub reason: String,
}

#[derive(Serialize, utoipa::ToSchema)]
pub struct TableStatus {
    pub name: TableName,
    pub key: Vec<String>,
    pub columns: Vec<ColumnStatus>,
    pub schema_history: Vec<ShapeStatus>,
    pub origin: Option<Origin>,
    pub sources: Vec<String>,
    #[serde(serialize_with = "iso")]
    pub history_start: Option<SourceTime>,
    #[serde(serialize_with = "iso")]
    pub complete_through: Option<SourceTime>,
    /// The same, leaving out the instants of loads
    #[serde(serialize_with = "iso")]
    pub streamed_through: Option<SourceTime>,
    /// Under `assume_complete_after`.
    #[serde(serialize_with = "iso")]
    pub assumed_through: Option<SourceTime>,
    pub held_back_by: Option<String>,
    #[serde(serialize_with = "iso")]
    pub latest_change: Option<SourceTime>,
    /// `source`, or `connector` if some changes carried no source time.
    pub clock: &'static str,
    pub lag: i64,
    pub gaps: Vec<GapStatus>,
    pub loads: Vec<LoadStatus>,
    pub dead_letters: u64,
    /// Under a row filter this is null, as are `files` and `bytes`.
    pub changes: Option<u64>,
    pub files: Option<u64>,
    pub bytes: Option<u64>,
    #[serde(serialize_with = "iso")]
    pub retained_from: Option<SourceTime>,
    pub lineage: Lineage,
}

#[derive(Serialize, utoipa::ToSchema)]
pub struct ColumnStatus {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: String,
}

#[derive(Serialize, utoipa::ToSchema)]
pub struct ShapeStatus {
    #[serde(serialize_with = "iso")]
    pub since: SourceTime,
    pub columns: Vec<ColumnStatus>,
}

fn columns(columns: &[Column]) -> Vec<ColumnStatus> {
    columns.iter().map(|column| ColumnStatus { name: column.name.clone(), kind: column.kind.to_string() }).collect()
}

fn gap((id, gap): (String, &Gap)) -> GapStatus {
    GapStatus {
        id,
        until: gap.until,
        table: gap.table.clone(),
        topic: gap.topic.clone(),
        after: gap.after.filter(|&after| after > SourceTime::MIN),
        reason: gap.reason.clone(),
    }
}

pub fn status(lake: &Lake, config: &Config) -> Result<Status> {
    let evidence = lake.evidence()?;
    let (consumers, outlets) = (consumers::list(lake, config, &evidence)?, lake.records::<Outlet>()?.all()?);
    let describe = |table: &Table| describe(table, config, &evidence, &consumers, &outlets);
    let tables: Vec<_> = access::tables(lake, config, "*")?.iter().map(describe).collect();
    let (sees_all, paused) = (config.access.may_all(Scope::Read), lake.records::<PausedSource>()?.all()?);
    let sources = evidence.sources.iter().filter(|_| sees_all).map(|(name, record)| {
        let progress = &record.progress;
        let from_kafka = progress.partitions.iter().filter(|_| name != lakewind_config::Source::FILES);
        let partitions: Vec<_> = from_kafka
            .map(|known| PartitionStatus {
                topic: known.topic.clone(),
                partition: known.partition,
                next_offset: known.next_offset,
                lag: known.lag(),
            })
            .collect();
        // A gap is closed once every table that it touches has been loaded.
        let is_open = |id: &String, own: &Gap| {
            !progress.tables.values().any(|feed| feed.topics.contains(&own.topic))
                || tables.iter().flat_map(|table| &table.gaps).any(|open| open.id == *id)
        };
        SourceStatus {
            name: name.clone(),
            paused: paused.iter().any(|paused| paused.name == *name),
            running: record.is_owned(SourceTime::now()),
            lag: partitions.iter().map(|partition| partition.lag).sum(),
            counts: progress.counts,
            trouble: progress.trouble.clone(),
            partitions,
            gaps: evidence
                .open_gaps(name)
                .map(|own| (own.id(name), own))
                .filter(|(id, own)| is_open(id, own))
                .map(gap)
                .collect(),
        }
    });
    let nodes = if sees_all { lake.assignments(lake.nodes()?.0)? } else { Vec::new() };
    Ok(Status { timezone: config.timezone.name().into(), nodes, sources: sources.collect(), consumers, tables })
}

pub fn table(lake: &Lake, config: &Config, name: &str) -> Result<TableStatus> {
    let evidence = lake.evidence()?;
    let (consumers, outlets) = (consumers::list(lake, config, &evidence)?, lake.records::<Outlet>()?.all()?);
    Ok(describe(&access::table(lake, config, name)?, config, &evidence, &consumers, &outlets))
}

fn lineage(
    table: &TableName,
    config: &Config,
    evidence: &Evidence,
    consumers: &[ConsumerStatus],
    outlets: &[Outlet],
) -> Lineage {
    let may_see = config.access.may(Scope::Admin, table.as_str()) || config.access.may_all(Scope::Read);
    let outlets = |is_mirror| {
        outlets
            .iter()
            .filter(move |own| may_see && own.table == *table && own.is_mirror == is_mirror)
            .map(|own| own.target.clone())
    };
    let scheduled = config
        .exports
        .iter()
        .filter(|export| may_see && export.tables.matches(table.as_str()))
        .map(|export| export.to.clone());
    Lineage {
        sources: evidence
            .feeds(table)
            .map(|(name, feed)| Feed { name: name.into(), topics: feed.topics.iter().cloned().collect() })
            .collect(),
        exports: scheduled.chain(outlets(false)).collect::<std::collections::BTreeSet<_>>().into_iter().collect(),
        mirrors: outlets(true).collect(),
        consumers: consumers.iter().filter(|own| own.table == *table).map(|own| own.name.clone()).collect(),
    }
}

fn describe(
    table: &Table,
    config: &Config,
    evidence: &Evidence,
    consumers: &[ConsumerStatus],
    outlets: &[Outlet],
) -> TableStatus {
    let (name, schema) = (table.name(), table.schema());
    // Under masks that don't fit the table, no column is shown.
    let masks = Masks::of(table, config).ok();
    let columns = |own: &[Column]| columns(&masks.as_ref().map(|masks| masks.seen(own)).unwrap_or_default());
    let is_shown =
        |name: &&String| masks.as_ref().is_some_and(|masks| masks.on(name) != Some(lakewind_config::Mask::Hide));
    let sees_all_rows = config.access.row_filters(name.as_str()).next().is_none();
    let total =
        |count: fn(&lakewind_lake::ChangeFile) -> u64| sees_all_rows.then(|| table.log().files().map(count).sum());
    let coverage = evidence.coverage_of(table);
    let feeds = || evidence.feeds(name);
    let partitions = feeds().flat_map(|(source, feed)| {
        evidence.sources[source].progress.partitions.iter().filter(|known| feed.topics.contains(&known.topic))
    });
    TableStatus {
        name: name.clone(),
        key: key_of(table, config).iter().filter(is_shown).cloned().collect(),
        columns: columns(&schema.columns_at(SourceTime::MAX)),
        schema_history: schema
            .shapes
            .iter()
            .map(|shape| ShapeStatus { since: shape.since, columns: columns(&shape.columns) })
            .collect(),
        origin: schema.origin.clone(),
        sources: feeds().map(|(source, _)| source.into()).collect(),
        history_start: coverage.start().max(schema.retained.map(|retained| retained.from)),
        complete_through: coverage.through(),
        streamed_through: coverage.through_by(Basis::Stream),
        assumed_through: coverage.through_by(Basis::Assumed),
        held_back_by: coverage.nearest(SourceTime::MAX).and_then(|span| holdback(evidence, span, SourceTime::now())),
        latest_change: table.log().files().map(|file| file.facts.max_ts).max(),
        clock: if feeds().any(|(_, feed)| feed.connector_clock) { "connector" } else { "source" },
        lag: partitions.map(|known| known.lag()).sum(),
        gaps: evidence.gaps(table).into_iter().map(gap).collect(),
        loads: schema.loads[schema.loads.len().saturating_sub(LOADS_SHOWN)..]
            .iter()
            .map(|load| LoadStatus {
                at: load.cut.at,
                rows: sees_all_rows.then_some(load.rows),
                differences: sees_all_rows.then_some(load.differences),
            })
            .collect(),
        dead_letters: evidence.letters(name).map(|file| file.facts.count).sum(),
        changes: total(|file| file.facts.rows),
        files: total(|_| 1),
        bytes: total(|file| file.size_bytes),
        retained_from: schema.retained.map(|retained| retained.from),
        lineage: lineage(name, config, evidence, consumers, outlets),
    }
}
