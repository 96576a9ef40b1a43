//! A consumer's pages as server-sent events. An event's lines are its changes, and its id is the cursor after them.

use std::io::{self, Write};

use lakewind_lake::Result;
use lakewind_snapshot::{Answer, OutputFormat, Question, Request, Start};

use crate::Api;
use crate::download::Download;

pub const MEDIA_TYPE: &str = "text/event-stream";
const PAGE_ROWS: usize = 10_000;

struct DataLines<W> {
    out: W,
    /// A bootstrap is too long for one event, so only its last has an id.
    splits: bool,
}

/// Each write is whole lines.
impl<W: Write> Write for DataLines<W> {
    fn write(&mut self, lines: &[u8]) -> io::Result<usize> {
        for line in lines.split_inclusive(|&byte| byte == b'\n') {
            self.out.write_all(b"data: ").and_then(|()| self.out.write_all(line))?;
        }
        self.out.write_all(if self.splits { b"\n" } else { b"" }).map(|()| lines.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn follow(api: &Api, mut request: Request, last_event: Option<String>, download: &mut Download) -> Result<()> {
    let mut splits = false;
    request.move_to(last_event);
    if let Question::Arrivals { start, limit } = &mut request.question {
        *limit = limit.or(Some(PAGE_ROWS));
        splits = matches!(start, Start::Bootstrap | Start::Consumer { bootstrap: true, .. });
    }
    // New settings may have other rules for the token, so they end the stream, and the client resumes under them.
    let settings = api.live.get();
    let has_left = download.stopped.clone();
    let stopped = || has_left() || !std::sync::Arc::ptr_eq(&settings, &api.live.get());
    // A wrong request shows before the stream begins.
    Answer::prepare(&api.lake, &api.config, &Request { wait: None, ..request.clone() }, &stopped)?;
    let body = download.begin(None)?;
    body.write_all(b"retry: 1000\n\n").and_then(|()| body.flush())?;
    Answer::follow(&api.lake, &api.config, &request, &stopped, |page| {
        page.write(
            OutputFormat::JsonLines,
            DataLines { out: &mut *body, splits: std::mem::take(&mut splits) },
            &|_| {},
        )?;
        write!(body, "id: {}\n\n", page.summary.cursor.unwrap_or_default())?;
        Ok(body.flush()?)
    })
}
