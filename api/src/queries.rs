//! SQL over HTTP.

use axum::Json;
use axum::extract::rejection::JsonRejection;
use axum::http::HeaderMap;
use axum::response::Response;
use lakewind_snapshot::write_batches;
use lakewind_sql::Settings;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Api;
use crate::download::{download, format_of, media_type};
use crate::problem::Problem;
use crate::reads::Rows;

#[derive(Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Query {
    pub sql: String,
    /// A time or a day, for bare table names
    pub as_of: Option<String>,
    pub pin: Option<String>,
    pub timezone: Option<String>,
    #[serde(default)]
    pub allow_incomplete: bool,
    #[serde(default)]
    pub or_next_load: bool,
    /// parquet, arrow, csv, spreadsheet, jsonl or table; without it, `Accept` chooses
    pub format: Option<String>,
}

impl Query {
    pub fn settings(&self) -> Settings {
        Settings {
            as_of: self.as_of.clone(),
            timezone: self.timezone.clone(),
            pin: self.pin.clone(),
            allow_incomplete: self.allow_incomplete,
            or_next_load: self.or_next_load,
            ..Settings::default()
        }
    }
}

/// A read-only query
#[utoipa::path(post, path = "/v1/sql", request_body = Query, responses(Rows))]
pub(crate) async fn sql(
    api: Api,
    headers: HeaderMap,
    body: Result<Json<Query>, JsonRejection>,
) -> Result<Response, Problem> {
    let Json(query) = body?;
    let format = format_of(query.format.as_deref(), &headers)?;
    download(api, media_type(format), move |api, download| {
        let rows = api.engine.query(&query.sql, &query.settings(), download.stopped.clone())?;
        let body = download.begin(Some(rows.summary()))?;
        write_batches(format, rows.schema(), rows, body)
    })
    .await
}
