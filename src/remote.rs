//! `--server`: the same commands through a server's HTTP interface.

use std::io::BufReader;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::ipc::reader::StreamReader;
use lakewind_lake::{Error, Result, SourceTime};
use lakewind_snapshot::{Question, Request, Start, Summary};
use reqwest::blocking::{Client, RequestBuilder, Response};
use reqwest::{Method, Url};
use serde::de::DeserializeOwned;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Remote {
    client: Client,
    base: Url,
    token: Option<String>,
}

/// An answer as it comes in.
pub struct RemoteRows {
    pub summary: Option<Summary>,
    reader: StreamReader<BufReader<Response>>,
}

impl RemoteRows {
    pub fn schema(&self) -> SchemaRef {
        self.reader.schema()
    }

    pub fn batches(self) -> impl Iterator<Item = Result<RecordBatch>> {
        self.reader.map(|batch| batch.map_err(broke_off))
    }
}

fn broke_off(error: impl std::fmt::Display) -> Error {
    Error::Failed(format!("the server's answer broke off: {error}"))
}

impl Remote {
    pub fn new(url: &str, token: Option<String>) -> Result<Self> {
        let base = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let base = base.ok_or_else(|| Error::Usage("--server takes a URL such as http://127.0.0.1:8420".into()))?;
        let client = Client::builder().timeout(None).connect_timeout(CONNECT_TIMEOUT).build();
        Ok(Self { client: client.map_err(|error| Error::Failed(error.to_string()))?, base, token })
    }

    /// A request for `/v1/` and then `path`, each of whose parts stays one segment.
    pub fn request(&self, method: Method, path: &[&str], parameters: &[(&str, Option<String>)]) -> RequestBuilder {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().push("v1").extend(path);
        }
        url.query_pairs_mut().extend_pairs(parameters.iter().filter_map(|(name, value)| Some((name, value.as_ref()?))));
        self.token.iter().fold(self.client.request(method, url), RequestBuilder::bearer_auth)
    }

    pub fn send(&self, request: RequestBuilder) -> Result<Response> {
        let unreachable = |error: reqwest::Error| {
            let cause = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source()).last();
            Error::Failed(format!(
                "cannot reach {}: {}",
                self.base.origin().ascii_serialization(),
                cause.map(ToString::to_string).unwrap_or_default()
            ))
        };
        let response = request.send().map_err(unreachable)?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let detail =
            response.json::<serde_json::Value>().ok().and_then(|problem| Some(problem["detail"].as_str()?.to_string()));
        Err(Error::from_http(status.as_u16(), detail.unwrap_or_else(|| format!("the server answered {status}"))))
    }

    pub fn json<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        self.send(request)?.json().map_err(broke_off)
    }

    pub fn get<T: DeserializeOwned>(&self, path: &[&str]) -> Result<T> {
        self.json(self.request(Method::GET, path, &[]))
    }

    pub fn post(&self, path: &[&str], body: &impl serde::Serialize) -> RequestBuilder {
        self.request(Method::POST, path, &[]).json(body)
    }

    /// Asks for Arrow, which is then written here in any format.
    pub fn rows(&self, request: RequestBuilder) -> Result<RemoteRows> {
        let response = self.send(request.header("Accept", "application/vnd.apache.arrow.stream"))?;
        let header = |name: &str| Some(response.headers().get(format!("Lakewind-{name}"))?.to_str().ok()?.to_string());
        let time = |name| SourceTime::parse(&header(name)?, chrono_tz::UTC).ok();
        let summary = time("As-Of").map(|as_of| Summary {
            rows: 0,
            as_of,
            complete: header("Complete").as_deref() == Some("true"),
            assumed: header("Assumed").is_some(),
            complete_through: time("Complete-Through"),
            pin: header("Pin").unwrap_or_default(),
            cursor: header("Cursor"),
        });
        Ok(RemoteRows { summary, reader: StreamReader::try_new_buffered(response, None).map_err(broke_off)? })
    }

    pub fn read(&self, request: &Request) -> Result<RemoteRows> {
        let flag = |is_set: bool| is_set.then(|| "true".to_string());
        let (route, mut parameters) = match request.question.clone() {
            Question::Latest => ("snapshot", vec![]),
            Question::At(time) => ("snapshot", vec![("at", Some(time))]),
            Question::Day(day) => ("snapshot", vec![("day", Some(day))]),
            Question::Changes { from, to } => ("changes", vec![("from", Some(from)), ("to", Some(to))]),
            Question::Net { from, to } => {
                ("changes", vec![("from", Some(from)), ("to", Some(to)), ("net", flag(true))])
            }
            Question::History { key } => ("history", vec![("key", key)]),
            Question::Arrivals { start, limit } => {
                let (after, consumer, bootstrap) = match start {
                    Start::Beginning => (None, None, false),
                    Start::Bootstrap => (None, None, true),
                    Start::After(cursor) => (Some(cursor), None, false),
                    Start::Consumer { name, bootstrap } => (None, Some(name), bootstrap),
                };
                let limit = limit.map(|limit| limit.to_string());
                (
                    "changes",
                    vec![("after", after), ("consumer", consumer), ("bootstrap", flag(bootstrap)), ("limit", limit)],
                )
            }
        };
        parameters.extend([
            ("columns", request.columns.clone()),
            ("where", request.filter.clone()),
            ("pin", request.pin.clone()),
            ("timezone", request.timezone.clone()),
            ("wait", request.wait.clone()),
            ("allow_incomplete", flag(request.allow_incomplete)),
            ("or_next_load", flag(request.or_next_load)),
        ]);
        self.rows(self.request(Method::GET, &["tables", &request.table, route], &parameters))
    }
}
