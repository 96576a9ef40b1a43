use std::io::Write;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use lakewind_lake::{Error, Result};
use lakewind_snapshot::{Answer, OutputFormat, Question, Request, Sink, Start, Summary};

use crate::cli::{AnswerArgs, ChangesArgs, HistoryArgs, OutputArgs, ReadArgs, SnapshotArgs};
use crate::context::Context;
use crate::meter::{Meter, count};
use crate::output::{Destination, write_summary};
use crate::signals::stop_on_signal;

/// A server that has nothing new answers after this long, which is also how long a stop may take.
const REMOTE_POLL: &str = "2s";

/// An answer that is yet to be written.
pub enum Rows {
    Merged(Box<Answer>),
    Streamed(SchemaRef, Box<dyn Iterator<Item = Result<RecordBatch>>>, Summary),
}

impl Rows {
    pub fn remote(rows: crate::remote::RemoteRows) -> Result<Self> {
        let summary = rows.summary.clone().ok_or(Error::Failed("the server's answer has no Lakewind-As-Of".into()))?;
        Ok(Self::Streamed(rows.schema(), Box::new(rows.batches()), summary))
    }

    fn schema(&self) -> SchemaRef {
        match self {
            Self::Merged(answer) => answer.schema(),
            Self::Streamed(schema, ..) => schema.clone(),
        }
    }

    fn write<W: Write + Send>(self, sink: &mut Sink<W>, meter: &Meter) -> Result<Summary> {
        match self {
            Self::Merged(answer) => answer.write_into(sink, &|done| {
                meter.show(|| format!("reading {}: {:.0}%", answer.table().name(), done * 100.0))
            }),
            Self::Streamed(schema, batches, summary) => {
                Ok(Summary { rows: sink.write_all(schema, batches)?, ..summary })
            }
        }
    }

    /// Writes the rows and the summary, and says how complete they are.
    pub fn deliver(self, format: OutputFormat, output: &OutputArgs, args: &AnswerArgs) -> Result<()> {
        let mut destination = Destination::open(output.output.as_deref())?;
        // A summary that can't be written should show before the rows are read.
        drop(args.summary.as_deref().map(|path| Destination::open(Some(path))).transpose()?);
        let meter = Meter::new(destination.is_terminal());
        let mut sink = Sink::new(format, self.schema(), &mut destination.writer)?;
        let summary = self.write(&mut sink, &meter)?;
        sink.finish()?;
        drop(meter);
        destination.finish()?;
        write_summary(args.summary.as_deref(), &summary)?;
        match &summary.cursor {
            Some(cursor) => eprintln!("{}; cursor {cursor}", count(summary.rows, "change")),
            None => eprintln!("{} as of {}; {}", count(summary.rows, "row"), summary.as_of, completeness(&summary)),
        }
        Ok(())
    }
}

fn completeness(summary: &Summary) -> String {
    match summary.complete_through {
        _ if summary.assumed => "assumed complete, since the source is silent".into(),
        _ if summary.complete => "complete".into(),
        Some(through) if through < summary.as_of => format!("complete only through {through}"),
        _ => "not known to be complete".into(),
    }
}

impl AnswerArgs {
    pub fn request(&self, context: &Context, table: &str, question: Question) -> Request {
        Request {
            pin: self.pin.clone(),
            timezone: self.timezone.clone(),
            wait: self.wait.clone(),
            allow_incomplete: self.allow_incomplete,
            caller: context.caller(),
            ..Request::new(table, question)
        }
    }
}

impl ReadArgs {
    fn request(&self, context: &Context, table: &str, question: Question) -> Request {
        Request {
            columns: self.columns.clone(),
            filter: self.filter.clone(),
            ..self.answer.request(context, table, question)
        }
    }
}

pub fn snapshot(context: &Context, SnapshotArgs { table, time, read, cluster }: SnapshotArgs) -> Result<()> {
    let request = read.request(context, &table, Question::snapshot(time.at, time.day)?);
    let request = Request { or_next_load: time.or_next_load, ..request };
    let Some(url) = cluster.cluster else { return answer(context, &request, &read) };
    let format = read.output.format()?;
    super::cluster::rows(&url, cluster.ranges, || prepare(context, &request))?.deliver(
        format,
        &read.output,
        &read.answer,
    )
}

pub fn history(context: &Context, HistoryArgs { table, key, read }: HistoryArgs) -> Result<()> {
    answer(context, &read.request(context, &table, Question::History { key: Some(key) }), &read)
}

pub fn changes(context: &Context, ChangesArgs { table, from, to, net, read, cursor }: ChangesArgs) -> Result<()> {
    let start = Start::new(cursor.after, cursor.consumer, cursor.bootstrap)?;
    let request = read.request(context, &table, Question::changes(from, to, net, start, cursor.limit)?);
    if cursor.follow { follow(context, request, &read) } else { answer(context, &request, &read) }
}

fn prepare(context: &Context, request: &Request) -> Result<Answer> {
    let meter = Meter::new(false);
    let waiting = || {
        meter.show(|| format!("waiting for {}", request.table));
        false
    };
    Answer::prepare(&context.lake()?, &context.config, request, &waiting)
}

fn answer(context: &Context, request: &Request, args: &ReadArgs) -> Result<()> {
    let format = args.output.format()?;
    let rows = match &context.server {
        Some(server) => Rows::remote(server.read(request)?)?,
        None => Rows::Merged(prepare(context, request)?.into()),
    };
    rows.deliver(format, &args.output, &args.answer)
}

/// Each batch is flushed before its cursor is told, so a restart from the last cursor misses nothing.
fn follow(context: &Context, mut request: Request, args: &ReadArgs) -> Result<()> {
    let (format, stop) = (args.output.format()?, stop_on_signal()?);
    if format == OutputFormat::Parquet {
        return Err(Error::Usage("Parquet can't be read before its end: follow as jsonl, csv or arrow".into()));
    }
    let (mut sink, mut last_cursor, meter) = (None, None, Meter::new(true));
    let mut take = |rows: Rows| {
        let sink = match &mut sink {
            Some(sink) => sink,
            none => none.insert(Sink::new(format, rows.schema(), Destination::open(None)?.writer)?),
        };
        let summary = rows.write(sink, &meter)?;
        sink.flush()?;
        if std::mem::replace(&mut last_cursor, summary.cursor.clone()) != summary.cursor {
            write_summary(args.answer.summary.as_deref(), &summary)?;
            eprintln!("{}; cursor {}", count(summary.rows, "change"), summary.cursor.as_deref().unwrap_or_default());
        }
        Ok(summary.cursor)
    };
    match &context.server {
        None => Answer::follow(&context.lake()?, &context.config, &request, &|| stop.is_cancelled(), |page| {
            take(Rows::Merged(page.into())).map(drop)
        })?,
        Some(server) => {
            request.wait = Some(REMOTE_POLL.into());
            while !stop.is_cancelled() {
                let cursor = take(Rows::remote(server.read(&request)?)?)?;
                request.move_to(cursor);
            }
        }
    }
    sink.map_or(Ok(()), Sink::finish)
}
