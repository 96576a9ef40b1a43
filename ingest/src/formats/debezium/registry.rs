//! A Confluent-compatible schema registry. This is the only I/O that decoding needs.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lakewind_lake::{Error, Result};
use parking_lot::Mutex;
use reqwest::blocking::Client;
use reqwest::{StatusCode, Url};
use serde::Deserialize;

use super::avro_schema::AvroSchema;
use crate::decode::Reason;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// After this a file fails, and a source starts again from its stored progress.
const PATIENCE: Duration = Duration::from_secs(30);
const MAX_REFERENCES: usize = 100;

/// The bytes that name a schema in a message: 0 and an id, or 1 and a GUID.
pub type SchemaId = Vec<u8>;

/// A schema, or why its messages are dead letters.
pub type Fetched = Result<Arc<AvroSchema>, Reason>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    schema: String,
    schema_type: Option<String>,
    #[serde(default)]
    references: Vec<Reference>,
}

#[derive(Deserialize)]
struct Reference {
    subject: String,
    version: i64,
}

pub struct Registry {
    /// With the user and password for basic authentication, if any.
    url: Url,
    client: Client,
    known: Mutex<HashMap<SchemaId, Arc<AvroSchema>>>,
}

impl Registry {
    pub fn new(url: &str) -> Result<Self> {
        let url = Url::parse(url)
            .ok()
            .filter(|url| url.scheme().starts_with("http"))
            .ok_or(Error::Usage("the schema registry needs an http:// or https:// URL".into()))?;
        let client =
            Client::builder().timeout(REQUEST_TIMEOUT).build().map_err(|error| Error::Failed(error.to_string()))?;
        Ok(Self { url, client, known: Mutex::default() })
    }

    /// An outage is an error, never a fault of the message.
    pub fn schema(&self, id: &[u8]) -> Result<Fetched> {
        let mut known = self.known.lock();
        if let Some(schema) = known.get(id) {
            return Ok(Ok(schema.clone()));
        }
        let number = id[1..].iter().fold(0u128, |number, &byte| (number << 8) | u128::from(byte));
        let (kind, name) =
            if id[0] == 0 { ("ids", number.to_string()) } else { ("guids", uuid::Uuid::from_u128(number).to_string()) };
        let mut pending = vec![vec!["schemas".into(), kind.into(), name.clone()]];
        let mut texts = Vec::new();
        while let Some(path) = pending.pop().filter(|_| texts.len() <= MAX_REFERENCES) {
            match self.get(&path)? {
                Some(entry) if entry.schema_type.as_ref().is_none_or(|kind| kind == "AVRO") => {
                    pending.extend(entry.references.into_iter().map(|reference| {
                        vec!["subjects".into(), reference.subject, "versions".into(), reference.version.to_string()]
                    }));
                    texts.push(entry.schema);
                }
                _ => return Ok(Err(format!("the registry has no Avro schema {name}"))),
            }
        }
        let schema =
            AvroSchema::parse(&texts).map(Arc::new).map_err(|reason| format!("schema {name} cannot be used: {reason}"));
        known.extend(schema.iter().map(|schema| (id.into(), schema.clone())));
        Ok(schema)
    }

    fn get(&self, path: &[String]) -> Result<Option<Entry>> {
        let mut url = self.url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        let failure = |reason: String| {
            Error::Failed(format!("the schema registry at {}: {reason}", self.url.origin().ascii_serialization()))
        };
        let started = Instant::now();
        loop {
            let reason =
                match self.client.get(url.clone()).header("Accept", "application/vnd.schemaregistry.v1+json").send() {
                    Ok(reply) if reply.status().is_success() => {
                        return reply.json().map(Some).map_err(|error| failure(error.without_url().to_string()));
                    }
                    // Any web server says 404; only a registry says it with one of its own codes.
                    Ok(reply) if reply.status() == StatusCode::NOT_FOUND => {
                        let code = reply.json::<serde_json::Value>().ok().and_then(|body| body["error_code"].as_i64());
                        return if matches!(code, Some(40401..=40403)) {
                            Ok(None)
                        } else {
                            Err(failure("there is no registry at that path".into()))
                        };
                    }
                    Ok(reply) if matches!(reply.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
                        return Err(failure(format!("{}; put the user and password in its URL", reply.status())));
                    }
                    Ok(reply) => reply.status().to_string(),
                    Err(error) => error.without_url().to_string(),
                };
            if started.elapsed() > PATIENCE {
                return Err(failure(reason));
            }
            std::thread::sleep((started.elapsed() / 2).clamp(Duration::from_millis(100), Duration::from_secs(3)));
        }
    }
}
