//! One connection's settings: `SET`, `RESET` and `SHOW`.

use std::collections::HashMap;
use std::time::Duration;

use datafusion::sql::sqlparser::ast::{ContextModifier, Expr, Set, Value};
use lakewind_lake::SourceTime;
use lakewind_lake::time::parse_day;
use lakewind_snapshot::Summary;

use crate::catalog::{DEFAULT_NAMESPACE, POSTGRES_VERSION};
use crate::refusal::{Refusal, Result, state};
use crate::{Engine, Settings};

pub(super) const TIME_ZONE: &str = "timezone";
const AS_OF: &str = "lakewind.as_of";
const PIN: &str = "lakewind.pin";
const ALLOW_INCOMPLETE: &str = "lakewind.allow_incomplete";
const OR_NEXT_LOAD: &str = "lakewind.or_next_load";
const SUMMARY: &str = "lakewind.summary";
const SEARCH_PATH: &str = "search_path";
const TIMEOUT: &str = "statement_timeout";

const DEFAULTS: [(&str, &str); 8] = [
    (AS_OF, ""),
    (PIN, ""),
    (ALLOW_INCOMPLETE, "off"),
    (OR_NEXT_LOAD, "off"),
    (SEARCH_PATH, DEFAULT_NAMESPACE),
    (TIMEOUT, "0"),
    ("application_name", ""),
    ("extra_float_digits", "1"),
];

/// Drivers set some of these as they connect. That is accepted, and changes nothing.
const FIXED: [(&str, &str); 13] = [
    ("client_encoding", "UTF8"),
    ("datestyle", "ISO, YMD"),
    ("default_transaction_isolation", "read committed"),
    ("default_transaction_read_only", "on"),
    ("integer_datetimes", "on"),
    ("intervalstyle", "postgres"),
    ("max_identifier_length", "63"),
    ("server_encoding", "UTF8"),
    ("server_version", POSTGRES_VERSION),
    ("server_version_num", "160006"),
    ("standard_conforming_strings", "on"),
    ("transaction_isolation", "read committed"),
    ("transaction_read_only", "on"),
];

pub(super) struct Variables {
    engine: Engine,
    /// What `RESET` goes back to: the defaults, and what the client asked for as it connected.
    initial: HashMap<String, String>,
    session: HashMap<String, String>,
    /// From `SET LOCAL`.
    local: HashMap<String, String>,
    pub last_summary: Option<Summary>,
}

fn unknown(name: &str) -> Refusal {
    let ours = format!("{AS_OF}, {PIN}, {ALLOW_INCOMPLETE} and {OR_NEXT_LOAD}");
    Refusal::usage(state::NO_SETTING, format!("there is no setting {name}; Lakewind's own are {ours}"))
}

fn timeout(text: &str) -> Option<Duration> {
    text.parse().map(Duration::from_millis).ok().or_else(|| humantime::parse_duration(text).ok())
}

impl Variables {
    pub fn new(engine: Engine) -> Self {
        let defaults = DEFAULTS.into_iter().chain([(TIME_ZONE, engine.config.timezone.name())]);
        let initial = defaults.map(|(name, value)| (name.into(), value.into())).collect();
        Self { engine, initial, session: HashMap::new(), local: HashMap::new(), last_summary: None }
    }

    /// Takes the startup message's settings. Its `TimeZone` is left out: JDBC fills that with its host's zone,
    /// which would move the end of each day.
    pub fn start(&mut self, startup: &HashMap<String, String>) -> Result<()> {
        let options = startup.get("options").and_then(|options| shlex::split(options)).unwrap_or_default();
        let options = options
            .iter()
            .filter_map(|option| option.trim_start_matches("-c").trim_start_matches("--").split_once('='));
        let direct = startup.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        for (name, value) in direct.filter(|(name, _)| DEFAULTS.iter().any(|(known, _)| known == name)).chain(options) {
            let name = name.to_lowercase();
            self.initial.insert(name.clone(), self.checked(&name, value)?);
        }
        Ok(())
    }

    fn get(&self, name: &str) -> Option<&str> {
        let fixed = FIXED.iter().find(|(fixed, _)| *fixed == name).map(|(_, value)| *value);
        fixed.or_else(|| {
            [&self.local, &self.session, &self.initial].iter().find_map(|set| Some(set.get(name)?.as_str()))
        })
    }

    pub fn show(&self, name: &str) -> Result<String> {
        match name.to_lowercase().as_str() {
            SUMMARY => Ok(serde_json::json!(self.last_summary).to_string()),
            name => self.get(name).map(String::from).ok_or_else(|| unknown(name)),
        }
    }

    pub fn set(&mut self, set: &Set, in_transaction: bool) -> Result<()> {
        let (name, values, is_local) = match set {
            Set::SingleAssignment { scope, variable, values, .. } => (
                variable.to_string().replace('"', "").to_lowercase(),
                &values[..],
                *scope == Some(ContextModifier::Local),
            ),
            Set::SetTimeZone { local, value } => (TIME_ZONE.into(), std::slice::from_ref(value), *local),
            Set::SetTransaction { snapshot: None, .. } | Set::SetNames { .. } | Set::SetNamesDefault {} => {
                return Ok(());
            }
            other => return Err(Refusal::usage(state::UNSUPPORTED, format!("{other} is not supported"))),
        };
        if is_local && !in_transaction {
            return Err(Refusal::usage(state::NO_TRANSACTION, "SET LOCAL lasts for a transaction, and none has begun"));
        }
        let value = match values {
            [Expr::Identifier(word)] if ["default", "local"].contains(&&*word.to_string().to_lowercase()) => {
                self.initial.get(&name).cloned().unwrap_or_default()
            }
            _ => values.iter().map(written).collect::<Vec<_>>().join(", "),
        };
        let value = self.checked(&name, &value)?;
        self.local.remove(&name);
        if is_local { &mut self.local } else { &mut self.session }.insert(name, value);
        Ok(())
    }

    /// The value in its usual spelling. A mistake shows here, rather than at the next query.
    fn checked(&self, name: &str, value: &str) -> Result<String> {
        let unusable = |wanted| Refusal::usage(state::BAD_VALUE, format!("{name} must be {wanted}, not {value:?}"));
        match name {
            TIME_ZONE => return Ok(self.engine.zone(Some(value))?.name().into()),
            ALLOW_INCOMPLETE | OR_NEXT_LOAD => {
                return match value.to_lowercase().as_str() {
                    "on" | "true" | "yes" | "1" => Ok("on".into()),
                    "off" | "false" | "no" | "0" => Ok("off".into()),
                    _ => Err(unusable("true or false")),
                };
            }
            AS_OF if !value.is_empty() => {
                let zone = self.engine.zone(self.get(TIME_ZONE))?;
                if parse_day(value, zone, SourceTime::now()).is_err() {
                    SourceTime::parse(value, zone)?;
                }
            }
            TIMEOUT if timeout(value).is_none() => return Err(unusable("a duration, such as 30s")),
            AS_OF | PIN => {}
            _ if name.contains('.') => return Err(unknown(name)),
            _ => {}
        }
        Ok(value.into())
    }

    /// Resets one setting, or all.
    pub fn reset(&mut self, name: Option<&str>) -> Result<()> {
        let name = name.map(|name| name.replace('"', "").to_lowercase());
        if let Some(name) = name.as_ref().filter(|name| name.contains('.') && !self.initial.contains_key(*name)) {
            return Err(unknown(name));
        }
        for set in [&mut self.local, &mut self.session] {
            set.retain(|other, _| name.as_ref().is_some_and(|name| name != other));
        }
        Ok(())
    }

    pub fn end_transaction(&mut self) {
        self.local.clear();
    }

    pub fn settings(&self) -> Settings {
        let text = |name| self.get(name).filter(|value| !value.is_empty()).map(String::from);
        Settings {
            as_of: text(AS_OF),
            timezone: text(TIME_ZONE),
            pin: text(PIN),
            allow_incomplete: self.get(ALLOW_INCOMPLETE) == Some("on"),
            or_next_load: self.get(OR_NEXT_LOAD) == Some("on"),
            ..Settings::default()
        }
    }

    pub fn search_path(&self) -> Vec<String> {
        self.get(SEARCH_PATH).unwrap_or_default().split(',').map(|name| name.trim().trim_matches('"').into()).collect()
    }

    /// A client may shorten the configured limit, and never lengthen it.
    pub fn time_limit(&self) -> Duration {
        let own = self.get(TIMEOUT).and_then(timeout).filter(|limit| !limit.is_zero());
        own.unwrap_or(Duration::MAX).min(self.engine.config.query_timeout)
    }
}

fn written(value: &Expr) -> String {
    match value {
        Expr::Identifier(word) => word.value.clone(),
        Expr::Value(value) => Value::into_string(value.value.clone()).unwrap_or_else(|| value.to_string()),
        other => other.to_string(),
    }
}
