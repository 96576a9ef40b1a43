//! What all queries share, and the way from a statement to a plan.

use std::collections::HashMap;
use std::sync::Arc;

use chrono_tz::Tz;
use datafusion::execution::SessionState;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion::sql::sqlparser::ast::Statement;
use lakewind_config::Config;
use lakewind_lake::{Error, Lake, parallel};
use lakewind_snapshot::{Reading, Summary};
use parking_lot::Mutex;

use crate::catalog::{self, Catalog};
use crate::planner::Planner;
use crate::refusal::Result;
use crate::rows::{Rows, Stopped};
use crate::statement;
use crate::tables::Tables;

/// How one query reads the lake.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// A time or a day, for tables named without one.
    pub as_of: Option<String>,
    /// By table, a time that takes the place of `as_of`.
    pub table_times: HashMap<String, String>,
    pub timezone: Option<String>,
    pub pin: Option<String>,
    pub allow_incomplete: bool,
    pub or_next_load: bool,
}

/// What a connection keeps from one query to the next.
#[derive(Clone, Default)]
pub(crate) struct Scope {
    pub settings: Settings,
    /// The namespaces to try for a table named without one.
    pub search_path: Vec<String>,
    pub catalog: Arc<Catalog>,
    /// Only the columns are wanted, and parameters have no values yet.
    pub unbound: bool,
}

pub(crate) struct Planned {
    pub state: SessionState,
    pub plan: LogicalPlan,
    pub summary: Summary,
}

/// Runs queries. Clones share one memory limit.
#[derive(Clone)]
pub struct Engine {
    lake: Lake,
    pub(crate) config: Arc<Config>,
    resources: Arc<RuntimeEnv>,
    /// Functions are slow to register, and some are made for a zone.
    states: Arc<Mutex<HashMap<Tz, SessionState>>>,
}

/// Refuses settings whose views or checks cannot be read.
pub fn check_statements(config: &Config) -> Result<(), Error> {
    for view in &config.views {
        statement::parse_one(&view.sql).map_err(|why| Error::Usage(format!("in the view {}: {why}", view.name)))?;
    }
    for check in config.exports.iter().flat_map(|export| &export.checks) {
        statement::parse_one(check).map_err(|why| Error::Usage(format!("in the check {check:?}: {why}")))?;
    }
    Ok(())
}

impl Engine {
    pub fn new(lake: Lake, config: Arc<Config>) -> Result<Self, Error> {
        check_statements(&config)?;
        let pool = FairSpillPool::new(usize::try_from(config.memory.as_u64() / 4).unwrap_or(usize::MAX));
        let resources = RuntimeEnvBuilder::new().with_memory_pool(Arc::new(pool)).build_arc();
        let resources = resources.map_err(|error| Error::Failed(error.to_string()))?;
        Ok(Self { lake, config, resources, states: Arc::default() })
    }

    /// The same engine under other settings, such as a token's.
    pub fn with_config(&self, config: Arc<Config>) -> Self {
        Self { config, ..self.clone() }
    }

    /// Plans and starts one statement. It runs until its rows are dropped, or `stopped` says so.
    pub fn query(&self, sql: &str, settings: &Settings, stopped: Stopped) -> Result<Rows, Error> {
        let (engine, sql) = (self.clone(), sql.to_owned());
        let scope = Scope { settings: settings.clone(), ..Scope::default() };
        Ok(Rows::start(self.config.query_timeout, stopped, move || engine.plan(statement::parse_one(&sql)?, &scope))?)
    }

    pub(crate) fn zone(&self, name: Option<&str>) -> Result<Tz> {
        Ok(lakewind_snapshot::zone_named(name, self.config.timezone)?)
    }

    /// Fixes the state of the lake that the statement reads. Needs a large stack.
    pub(crate) fn plan(&self, statement: Statement, scope: &Scope) -> Result<Planned> {
        let zone = self.zone(scope.settings.timezone.as_deref())?;
        let mut state = {
            let mut states = self.states.lock();
            states.entry(zone).or_insert_with(|| self.new_state(zone)).clone()
        };
        state.mark_start_execution();
        let reading = Reading::open(&self.lake, self.config.clone(), scope.settings.pin.clone())?;
        let tables = Tables::new(&reading, &self.config.views, scope, zone);
        let plan = Planner::new(&state, &tables).plan(statement)?;
        Ok(Planned { plan, summary: tables.summary(), state })
    }

    fn new_state(&self, zone: Tz) -> SessionState {
        let config = SessionConfig::new().with_target_partitions(parallel::cores()).with_information_schema(true);
        let state = lakewind_expression::session(config, zone).with_runtime_env(self.resources.clone()).build();
        let context = SessionContext::new_with_state(state);
        catalog::register_functions(&context);
        context.state()
    }
}
