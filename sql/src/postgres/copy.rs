//! `COPY ... TO STDOUT`, which a client takes several times as fast as a query's rows.

use std::fmt::Debug;

use datafusion::sql::sqlparser::ast::{
    CopyLegacyCsvOption, CopyLegacyOption, CopyOption, CopySource, CopyTarget, Ident, Statement,
};
use datafusion_postgres::pgwire::api::portal::Format;
use datafusion_postgres::pgwire::api::query::send_execution_response;
use datafusion_postgres::pgwire::api::results::{QueryResponse, Tag};
use datafusion_postgres::pgwire::error::{PgWireError, PgWireResult};
use datafusion_postgres::pgwire::messages::PgWireBackendMessage as Reply;
use datafusion_postgres::pgwire::messages::copy::{CopyData, CopyDone, CopyOutResponse};
use futures::{Sink, SinkExt, TryStreamExt};

use crate::refusal::{Refusal, Result, state};
use crate::statement;

/// The signature, no flags and no extension.
const BINARY_START: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const BINARY_END: &[u8] = b"\xff\xff";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Text,
    Csv,
    Binary,
}

pub(super) struct CopyOut {
    form: Form,
    has_header: bool,
    delimiter: u8,
    null: String,
}

fn unsupported(option: impl std::fmt::Display) -> Refusal {
    Refusal::usage(
        state::UNSUPPORTED,
        format!("COPY here has no {option}: it takes FORMAT, HEADER, DELIMITER and NULL"),
    )
}

/// An option in the spelling without brackets, which psql's `\copy` passes on.
fn bracketed(option: &CopyLegacyOption) -> Result<Vec<CopyOption>> {
    let format = |name| CopyOption::Format(Ident::new(name));
    Ok(match option {
        CopyLegacyOption::Binary => vec![format("binary")],
        CopyLegacyOption::Csv(more) if more.is_empty() => vec![format("csv")],
        CopyLegacyOption::Csv(more) if *more == [CopyLegacyCsvOption::Header] => {
            vec![format("csv"), CopyOption::Header(true)]
        }
        CopyLegacyOption::Header => vec![CopyOption::Header(true)],
        CopyLegacyOption::Delimiter(delimiter) => vec![CopyOption::Delimiter(*delimiter)],
        CopyLegacyOption::Null(null) => vec![CopyOption::Null(null.clone())],
        other => return Err(unsupported(other)),
    })
}

impl CopyOut {
    /// With the query whose rows it sends, if the statement is a copy to the client.
    pub fn of(statement: &Statement) -> Result<Option<(Self, Statement)>> {
        let Statement::Copy { source, to: true, target: CopyTarget::Stdout, options, legacy_options, .. } = statement
        else {
            return Ok(None);
        };
        let query = match source {
            CopySource::Query(query) => Statement::Query(query.clone()),
            CopySource::Table { table_name, columns } => {
                let names: Vec<_> = columns.iter().map(Ident::to_string).collect();
                let list = if names.is_empty() { "*".into() } else { names.join(", ") };
                statement::parse_one(&format!("select {list} from {table_name}"))?
            }
        };
        let older: Vec<_> = legacy_options.iter().map(bracketed).collect::<Result<_>>()?;
        Self::new(options.iter().chain(older.iter().flatten())).map(|copy| Some((copy, query)))
    }

    fn new<'a>(options: impl Iterator<Item = &'a CopyOption>) -> Result<Self> {
        let (mut form, mut has_header, mut delimiter, mut null) = (Form::Text, false, None, None);
        for option in options {
            match option {
                CopyOption::Format(name) => {
                    form = match name.value.to_lowercase().as_str() {
                        "text" => Form::Text,
                        "csv" => Form::Csv,
                        "binary" => Form::Binary,
                        _ => return Err(unsupported(option)),
                    }
                }
                CopyOption::Header(header) => has_header = *header,
                CopyOption::Delimiter(mark)
                    if *mark == '\t' || (mark.is_ascii_punctuation() && !"\\\".".contains(*mark)) =>
                {
                    delimiter = Some(*mark as u8)
                }
                CopyOption::Encoding(name) if name.replace('-', "").eq_ignore_ascii_case("utf8") => {}
                CopyOption::Null(text) => null = Some(text.clone()),
                other => return Err(unsupported(other)),
            }
        }
        let (usual_delimiter, usual_null) = if form == Form::Csv { (b',', "") } else { (b'\t', "\\N") };
        let (delimiter, null) = (delimiter.unwrap_or(usual_delimiter), null.unwrap_or(usual_null.into()));
        if null.bytes().any(|byte| byte == delimiter || b"\r\n\"".contains(&byte)) {
            return Err(Refusal::usage(state::UNSUPPORTED, "NULL may hold no delimiter, quote or line end"));
        }
        Ok(Self { form, has_header: has_header && form != Form::Binary, delimiter, null })
    }

    /// How the query is to spell its values.
    pub fn format(&self) -> Format {
        if self.form == Form::Binary { Format::UnifiedBinary } else { Format::UnifiedText }
    }

    /// Clients expect each row in a message of its own.
    pub async fn send<C>(&self, client: &mut C, mut response: QueryResponse) -> PgWireResult<()>
    where
        C: Sink<Reply, Error: Debug> + Unpin,
        PgWireError: From<C::Error>,
    {
        let (columns, is_binary) = (response.row_schema.len(), self.form == Form::Binary);
        let start = CopyOutResponse::new(is_binary.into(), columns as i16, vec![is_binary.into(); columns]);
        client.feed(Reply::CopyOutResponse(start)).await?;
        let message = |bytes: Vec<u8>| Reply::CopyData(CopyData::new(bytes.into()));
        if self.has_header {
            let names = response.row_schema.iter().map(|field| Some(field.name().as_bytes()));
            client.feed(message(self.line(names, 0))).await?;
        }
        let (mut rows, mut before) = (0, BINARY_START);
        while let Some(row) = response.data_rows.try_next().await? {
            let bytes = match is_binary {
                true => [std::mem::take(&mut before), &row.field_count.to_be_bytes(), &row.data].concat(),
                false => self.line(values(&row.data), row.data.len()),
            };
            client.feed(message(bytes)).await?;
            rows += 1;
        }
        if is_binary {
            client.feed(message([before, BINARY_END].concat())).await?;
        }
        client.feed(Reply::CopyDone(CopyDone::new())).await?;
        send_execution_response(client, Tag::new("COPY").with_rows(rows)).await
    }

    fn line<'a>(&self, values: impl Iterator<Item = Option<&'a [u8]>>, capacity: usize) -> Vec<u8> {
        let mut line = Vec::with_capacity(capacity);
        let escape = if self.form == Form::Csv { b'"' } else { b'\\' };
        let is_special = |byte: u8| (byte == self.delimiter) | (byte == escape) | (byte == b'\n') | (byte == b'\r');
        for value in values {
            match value {
                None => line.extend_from_slice(self.null.as_bytes()),
                // Alone on a line, `\.` would end the data.
                Some(text) if self.form == Form::Csv && (text == self.null.as_bytes() || text == b"\\.") => {
                    quote(text, &mut line)
                }
                Some(text) if !text.iter().fold(false, |any, &byte| any | is_special(byte)) => {
                    line.extend_from_slice(text)
                }
                Some(text) if self.form == Form::Csv => quote(text, &mut line),
                Some(text) => text.iter().for_each(|&byte| match byte {
                    b'\n' => line.extend(b"\\n"),
                    b'\r' => line.extend(b"\\r"),
                    b'\t' => line.extend(b"\\t"),
                    _ if is_special(byte) => line.extend([b'\\', byte]),
                    _ => line.push(byte),
                }),
            }
            line.push(self.delimiter);
        }
        line.pop();
        line.push(b'\n');
        line
    }
}

fn quote(text: &[u8], line: &mut Vec<u8>) {
    line.push(b'"');
    text.iter().for_each(|&byte| line.extend(std::iter::repeat_n(byte, 1 + usize::from(byte == b'"'))));
    line.push(b'"');
}

/// The values of an encoded row. Each follows its length, which is -1 for null.
fn values(mut row: &[u8]) -> impl Iterator<Item = Option<&[u8]>> {
    std::iter::from_fn(move || {
        let length = i32::from_be_bytes(row.split_off(..4)?.try_into().ok()?);
        Some(usize::try_from(length).ok().and_then(|length| row.split_off(..length)))
    })
}
