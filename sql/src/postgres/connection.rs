//! What one client's statements do.

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, Reset, Statement, Value, visit_expressions_mut,
};
use datafusion_postgres::pgwire::api::portal::{Format, Portal};
use datafusion_postgres::pgwire::api::results::{FieldInfo, QueryResponse};
use datafusion_postgres::pgwire::api::{ConnectionHandle, Type};
use datafusion_postgres::pgwire::error::PgWireError;
use datafusion_postgres::pgwire::messages::data::DataRow;
use futures::{StreamExt, TryStreamExt, stream};
use lakewind_config::LiveConfig;
use lakewind_expression::literals;
use lakewind_lake::Error;
use parking_lot::{Mutex, MutexGuard};
use tokio_util::sync::CancellationToken;

use super::variables::Variables;
use super::{parameters, values};
use crate::catalog::Catalog;
use crate::engine::Scope;
use crate::refusal::{Refusal, Result, state};
use crate::rows::{Rows, Stopped, shown};
use crate::{Engine, statement};

/// PostgreSQL's own words, which drivers look for.
pub(super) const CHANGED_COLUMNS: &str = "cached plan must not change result type";
/// Bounds the memory of encoded rows, whatever the size of a batch.
const ROWS_PER_PIECE: usize = 4096;

/// A statement is planned at each execution, so that it sees the lake as it then is.
pub(super) struct Prepared {
    pub statement: Statement,
    /// What the client was last told. It reads and writes values by those types.
    told: Mutex<Told>,
}

#[derive(Default)]
struct Told {
    parameters: Vec<Option<Type>>,
    columns: Option<Vec<FieldInfo>>,
}

impl Prepared {
    pub fn new(statement: Statement, parameters: Vec<Option<Type>>) -> Self {
        Self { statement, told: Mutex::new(Told { parameters, columns: None }) }
    }

    pub fn parameter_types(&self) -> Vec<Type> {
        self.told.lock().parameters.iter().map(|kind| kind.clone().unwrap_or(Type::UNKNOWN)).collect()
    }

    pub fn columns(&self) -> Vec<FieldInfo> {
        self.told.lock().columns.clone().unwrap_or_default()
    }
}

pub(super) struct Connection {
    engine: Engine,
    pub live: LiveConfig,
    /// The password, which is a token's secret.
    pub secret: std::sync::OnceLock<String>,
    left: CancellationToken,
    catalog: Arc<Catalog>,
    variables: Mutex<Variables>,
    /// Where cancel requests arrive.
    pub cancels: std::sync::OnceLock<Arc<ConnectionHandle>>,
}

pub(super) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|_| Error::Failed("the query panicked".into()))?
}

/// Whether the statement is about the connection, and gives no rows.
pub(super) fn is_command(statement: &Statement) -> bool {
    use Statement::*;
    matches!(
        statement,
        Set(_)
            | Reset(_)
            | Discard { .. }
            | Deallocate { .. }
            | StartTransaction { .. }
            | Commit { .. }
            | Rollback { .. }
            | Savepoint { .. }
            | ReleaseSavepoint { .. }
    )
}

impl Connection {
    /// Under the token's rules as they are now, so that a change of them needs no new connection.
    pub fn engine(&self) -> Result<Engine> {
        let config = self.live.for_secret(self.secret.get().map(String::as_str));
        let refusal = || Refusal::usage("28P01", "the password is not the secret of a token");
        config.map(|config| self.engine.with_config(config)).ok_or_else(refusal)
    }

    pub fn new(engine: Engine, live: LiveConfig, left: CancellationToken) -> Self {
        let variables = Mutex::new(Variables::new(engine.with_config(live.get())));
        Self {
            engine,
            live,
            secret: Default::default(),
            left,
            catalog: Arc::default(),
            variables,
            cancels: Default::default(),
        }
    }

    pub fn variables(&self) -> MutexGuard<'_, Variables> {
        self.variables.lock()
    }

    /// Carries out a command, and gives its tag. A transaction has nothing to commit, and holds no snapshot.
    pub fn command(&self, statement: &Statement, in_transaction: &mut bool) -> Result<&'static str> {
        let mut variables = self.variables();
        Ok(match statement {
            Statement::Set(set) => variables.set(set, *in_transaction).map(|()| "SET")?,
            Statement::Reset(what) => match &what.reset {
                Reset::ALL => variables.reset(None),
                Reset::ConfigurationParameter(name) => variables.reset(Some(&name.to_string())),
            }
            .map(|()| "RESET")?,
            Statement::Discard { object_type } if object_type.to_string() == "ALL" => {
                variables.reset(None).map(|()| "DISCARD ALL")?
            }
            Statement::StartTransaction { .. } => {
                *in_transaction = true;
                "BEGIN"
            }
            Statement::Commit { chain, .. } | Statement::Rollback { chain, savepoint: None } => {
                variables.end_transaction();
                *in_transaction &= *chain;
                if matches!(statement, Statement::Commit { .. }) { "COMMIT" } else { "ROLLBACK" }
            }
            Statement::Rollback { .. } => "ROLLBACK",
            Statement::Savepoint { .. } => "SAVEPOINT",
            Statement::ReleaseSavepoint { .. } => "RELEASE",
            Statement::Deallocate { .. } => "DEALLOCATE",
            _ => "DISCARD",
        })
    }

    /// Writes in the settings that the statement asks for, and gives the scope to plan it in.
    fn in_scope(&self, mut statement: Statement) -> Result<(Statement, Scope)> {
        let variables = self.variables();
        if let Statement::ShowVariable { variable } = &statement {
            let name = match variable.iter().map(|part| part.value.to_lowercase()).collect::<Vec<_>>().join(".") {
                words if words == "time.zone" => "TimeZone".into(),
                words if words == "transaction.isolation.level" => "transaction_isolation".into(),
                name => name,
            };
            let (argument, label) = (Value::SingleQuotedString(name.clone()), Ident::with_quote('"', name));
            statement = statement::parse_one(&format!("select current_setting({argument}) as {label}"))?;
        }
        let failure = visit_expressions_mut(&mut statement, |expr| {
            match setting_read_by(expr).map(|name| variables.show(&name)) {
                Some(Ok(value)) => *expr = literals::text(value),
                Some(Err(refusal)) => return ControlFlow::Break(refusal),
                None => {}
            }
            ControlFlow::Continue(())
        });
        let (settings, search_path) = (variables.settings(), variables.search_path());
        let scope = Scope { settings, search_path, catalog: self.catalog.clone(), unbound: false };
        failure.break_value().map_or(Ok((statement, scope)), Err)
    }

    /// Works out the types of a statement's parameters and columns, before it has values.
    pub async fn describe(&self, prepared: &Prepared) -> Result<()> {
        let (statement, mut scope) = self.in_scope(prepared.statement.clone())?;
        (scope.unbound, scope.settings.allow_incomplete) = (true, true);
        let (engine, declared) = (self.engine()?, prepared.told.lock().parameters.clone());
        let (types, fields) = blocking(move || {
            let open = engine.plan(parameters::typed_nulls(statement.clone(), &declared), &scope);
            let inferred = open.ok().and_then(|open| open.plan.get_parameter_types().ok()).unwrap_or_default();
            let row_counts = parameters::row_counts(&statement);
            let type_of = |index: usize| {
                let inferred = || inferred.get(&format!("${}", index + 1))?.as_ref().map(values::postgres_type);
                let otherwise = if row_counts.contains(&index) { Type::INT8 } else { Type::TEXT };
                declared.get(index).cloned().flatten().or_else(inferred).or(Some(otherwise))
            };
            let types: Vec<_> = (0..parameters::count(&statement).max(declared.len())).map(type_of).collect();
            let planned = engine.plan(parameters::typed_nulls(statement, &types), &scope)?;
            let plan =
                planned.state.analyzer().execute_and_check(planned.plan, planned.state.config_options(), |_, _| {})?;
            Ok((types, values::fields(&shown(plan.schema().as_arrow()), &Format::UnifiedText)?))
        })
        .await?;
        *prepared.told.lock() = Told { parameters: types, columns: Some(fields) };
        Ok(())
    }

    /// Starts a bound statement. `will_tell` says that the client is about to hear its columns.
    pub async fn start(self: &Arc<Self>, portal: &Portal<Arc<Prepared>>, will_tell: bool) -> Result<QueryResponse> {
        let prepared = &portal.statement.statement;
        let types = prepared.told.lock().parameters.clone();
        let statement = parameters::bind(prepared.statement.clone(), &types, portal)?;
        let response = self.query(statement, &portal.result_column_format).await?;
        let (columns, mut told) = (response.row_schema.to_vec(), prepared.told.lock());
        let differ =
            |told: &Vec<FieldInfo>| told.iter().map(FieldInfo::datatype).ne(columns.iter().map(FieldInfo::datatype));
        if !will_tell && told.columns.as_ref().is_some_and(differ) {
            let problem = format!("{CHANGED_COLUMNS}\n  the columns have changed: prepare the statement again");
            return Err(Refusal::usage(state::UNSUPPORTED, problem));
        }
        told.columns = Some(columns);
        Ok(response)
    }

    pub async fn query(self: &Arc<Self>, statement: Statement, format: &Format) -> Result<QueryResponse> {
        let (statement, scope) = self.in_scope(statement)?;
        let stopped = self.stopped().await;
        let (engine, limit) = (self.engine()?, self.variables().time_limit());
        let zone = engine.zone(scope.settings.timezone.as_deref())?;
        let mut rows = blocking(move || Rows::start(limit, stopped, move || engine.plan(statement, &scope))).await?;
        let fields = Arc::new(values::fields(&rows.schema(), format)?);
        let (connection, encoded) = (self.clone(), fields.clone());
        let (sender, mut pieces) = tokio::sync::mpsc::channel::<Vec<DataRow>>(1);
        let encoding = tokio::spawn(blocking(move || {
            while let Some(batch) = rows.next_batch()? {
                for start in (0..batch.num_rows()).step_by(ROWS_PER_PIECE) {
                    let piece = batch.slice(start, ROWS_PER_PIECE.min(batch.num_rows() - start));
                    sender.blocking_send(values::rows(&piece, &encoded, zone)?).or(Err(Error::Abandoned))?;
                }
            }
            // Reading a setting or the catalog leaves the last answer's summary in place.
            if !rows.summary().pin.is_empty() {
                connection.variables().last_summary = Some(rows.summary());
            }
            Ok(Vec::new())
        }));
        let outcome = stream::once(async { encoding.await.unwrap_or_else(|_| Err(Error::Abandoned.into())) });
        let pieces = stream::poll_fn(move |context| pieces.poll_recv(context)).map(Ok).chain(outcome);
        let rows = pieces.map_err(PgWireError::from).map_ok(|piece| stream::iter(piece).map(Ok)).try_flatten();
        Ok(QueryResponse::new(fields, rows))
    }

    /// `pgwire` heeds a cancel request only until a query's first row, so the request is watched here.
    async fn stopped(&self) -> Stopped {
        let request = match self.cancels.get() {
            Some(handle) => Some(Mutex::new(handle.start_query().await)),
            None => None,
        };
        let left = self.left.clone();
        Arc::new(move || left.is_cancelled() || request.iter().any(|request| request.lock().try_recv() == Ok(Some(()))))
    }
}

/// The name in `current_setting('name')`.
fn setting_read_by(expr: &Expr) -> Option<String> {
    let Expr::Function(call) = expr else { return None };
    let FunctionArguments::List(list) = &call.args else { return None };
    let FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Value(name))) = list.args.first()? else { return None };
    let function = &call.name.0.last()?.as_ident()?.value;
    function.eq_ignore_ascii_case("current_setting").then(|| name.value.clone().into_string())?
}
