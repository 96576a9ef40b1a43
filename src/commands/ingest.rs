use std::borrow::Cow;
use std::cell::Cell;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use indicatif::HumanBytes;
use lakewind_config::{Decoding, Source, TopicPattern};
use lakewind_ingest::{FileIngest, FileReport, KafkaIngest, Settings, Until, check_settings};
use lakewind_lake::progress::{Counts, Progress};
use lakewind_lake::{Error, Result, TableName};

use crate::cli::{DecodingArgs, IngestArgs, KafkaArgs};
use crate::context::{Context, misconfigured};
use crate::meter::{Meter, count};
use crate::signals::stop_on_signal;

pub fn run(context: &Context, args: IngestArgs) -> Result<()> {
    let settings = settings(context, Decoding::new(args.format), &args.decoding)?;
    match args.kafka.brokers.clone() {
        None if args.format.is_append_only() && args.decoding.table.is_none() => {
            Err(Error::Usage("events in a file name no table: give one with --table".into()))
        }
        Some(brokers) => from_kafka(
            context,
            &source(brokers, settings.decoding.clone(), &args.kafka)?,
            settings,
            args.kafka.until_end,
        ),
        None if args.files.is_empty() => from_files(context, &["-".into()], settings),
        None => from_files(context, &args.files, settings),
    }
}

/// The options, over the settings in `base`.
pub fn settings(context: &Context, base: Decoding, args: &DecodingArgs) -> Result<Settings> {
    let decoding = Decoding {
        format: base.format,
        timezone: args.source_timezone.or(base.timezone),
        schema_registry: args.schema_registry.clone().or(base.schema_registry),
        time_field: args.time_field.clone().or(base.time_field),
        pattern: args.pattern.clone().or(base.pattern),
        include: [base.include, args.include.clone()].concat(),
        exclude: [base.exclude, args.exclude.clone()].concat(),
        on_schema_change: args.on_schema_change.unwrap_or(base.on_schema_change),
    };
    let key = args.key.iter().map(|column| column.trim().into()).collect();
    Ok(Settings::new(&context.config, decoding)?.naming(key, args.table.as_deref().map(TableName::new).transpose()?))
}

fn source(brokers: String, decoding: Decoding, args: &KafkaArgs) -> Result<Source> {
    // Another cluster or another choice of topics has other offsets, so it gets another name.
    let name = args.source.clone().unwrap_or_else(|| {
        let mut topics: Vec<_> = args.topics.iter().map(TopicPattern::as_str).collect();
        topics.sort_unstable();
        format!("kafka-{:08x}", xxhash_rust::xxh3::xxh3_64(format!("{brokers} {}", topics.join(" ")).as_bytes()) as u32)
    });
    let mut source = Source::new(name, brokers, args.topics.clone(), decoding);
    source.rate_limit = args.rate_limit;
    source.kafka.extend(args.settings.iter().cloned());
    source.commit_interval = args.commit_interval.unwrap_or(source.commit_interval);
    source.settle = args.settle.unwrap_or(source.settle);
    source.validate().map_err(misconfigured)?;
    Ok(source)
}

fn from_kafka(context: &Context, source: &Source, settings: Settings, until_end: bool) -> Result<()> {
    check_settings(source)?;
    let (meter, total) = (Meter::new(false), Cell::new(Counts::default()));
    let on_progress = |progress: &Progress, counts: Counts| {
        let lag = || progress.partitions.iter().map(|partition| partition.lag()).sum::<i64>() as u64;
        if total.replace(counts) != counts {
            meter.show(|| format!("{} ingested, {} to go", count(counts.changes, "change"), count(lag(), "message")));
        }
    };
    let until = if until_end { Until::End } else { Until::Stopped };
    KafkaIngest {
        lake: &context.new_lake()?,
        source,
        settings,
        until,
        stop: &stop_on_signal()?,
        on_progress: &on_progress,
    }
    .run()?;
    drop(meter);
    eprintln!("source \"{}\": {}", source.name, tally(total.get()));
    Ok(())
}

pub fn tally(counts: Counts) -> String {
    let others =
        [(counts.tombstones, "tombstone"), (counts.notices, "other message"), (counts.dead_letters, "dead letter")];
    let others =
        others.into_iter().filter(|(number, _)| *number > 0).map(|(number, noun)| format!(", {}", count(number, noun)));
    count(counts.changes, "change") + &others.collect::<String>()
}

/// What an input is called in messages, and in `_origin`.
pub fn file_label(path: &Path) -> Cow<'_, str> {
    path.file_name().filter(|name| *name != "-").map_or("stdin".into(), |name| name.to_string_lossy())
}

fn open(path: &Path) -> Result<(Box<dyn Read>, Option<u64>)> {
    if path == Path::new("-") {
        return Ok((Box::new(std::io::stdin().lock()), None));
    }
    let unreadable = |error: std::io::Error| Error::Failed(format!("cannot read {}: {error}", path.display()));
    let file = File::open(path).map_err(unreadable)?;
    let size = file.metadata().map_err(unreadable)?.len();
    Ok((Box::new(file), Some(size).filter(|&size| size > 0)))
}

fn from_files(context: &Context, paths: &[PathBuf], settings: Settings) -> Result<()> {
    // A misspelt name should show before any other file is stored.
    if let Some((path, error)) =
        paths.iter().filter(|path| *path != Path::new("-")).find_map(|path| Some((path, path.metadata().err()?)))
    {
        return Err(Error::Failed(format!("cannot read {}: {error}", path.display())));
    }
    let mut ingest = FileIngest::open(&context.new_lake()?, settings)?;
    for path in paths {
        let name = file_label(path);
        let (file, size) = open(path)?;
        let meter = Meter::new(false);
        let of_size = size.map(|size| format!(" of {}", HumanBytes(size))).unwrap_or_default();
        let report =
            ingest.read(&name, file, &|bytes| meter.show(|| format!("{name}: {}{of_size}", HumanBytes(bytes))))?;
        drop(meter);
        tell(context, &name, &report);
    }
    Ok(())
}

fn tell(context: &Context, name: &str, report: &FileReport) {
    let tables: Vec<_> = report.tables.iter().map(TableName::as_str).collect();
    match tables[..] {
        _ if report.repeated => eprintln!("{name}: already in the lake"),
        [] => eprintln!("{name}: {}", tally(report.counts)),
        [_] | [_, _] | [_, _, _] => eprintln!("{name}: {} ({})", tally(report.counts), tables.join(", ")),
        _ => eprintln!("{name}: {} ({} tables)", tally(report.counts), tables.len()),
    }
    if let Some((line, reason)) = &report.first_dead_letter {
        eprintln!("  line {line}: {reason}\n  see every dead letter: {} dead-letters list", context.program);
    }
    for table in report.without_key.iter().filter(|table| context.config.tables.key(table.as_str()).is_none()) {
        eprintln!("  the messages don't carry the key of {table}, so if it has one, run this again with --key COLUMN");
    }
}
