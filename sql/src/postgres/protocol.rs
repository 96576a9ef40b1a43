//! `pgwire`'s handlers. Its own way to execute a portal holds every row in memory, so rows are sent from here.

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::sql::sqlparser::ast::Statement;
use datafusion_postgres::pgwire::api::auth::{self, DefaultServerParameterProvider, StartupHandler};
use datafusion_postgres::pgwire::api::cancel::{CancelHandler, DefaultCancelHandler};
use datafusion_postgres::pgwire::api::portal::{Format, Portal, PortalExecutionState};
use datafusion_postgres::pgwire::api::query::{self, ExtendedQueryHandler, SimpleQueryHandler};
use datafusion_postgres::pgwire::api::results::{
    DescribePortalResponse, DescribeResponse, DescribeStatementResponse, FieldInfo, Response, Tag,
};
use datafusion_postgres::pgwire::api::stmt::{QueryParser, StoredStatement};
use datafusion_postgres::pgwire::api::store::{Entry, PortalStore};
use datafusion_postgres::pgwire::api::{
    ClientInfo, ClientPortalStore, ConnectionManager, DEFAULT_NAME, PgWireConnectionState, PgWireServerHandlers,
    PidSecretKeyGenerator, RandomPidSecretKeyGenerator, Type,
};
use datafusion_postgres::pgwire::error::{PgWireError, PgWireResult};
use datafusion_postgres::pgwire::messages::extendedquery::Execute;
use datafusion_postgres::pgwire::messages::response::{EmptyQueryResponse, TransactionStatus};
use datafusion_postgres::pgwire::messages::simplequery::Query;
use datafusion_postgres::pgwire::messages::startup::{Authentication, ParameterStatus};
use datafusion_postgres::pgwire::messages::{PgWireBackendMessage as Reply, PgWireFrontendMessage};
use futures::{Sink, SinkExt};

use super::connection::{Connection, Prepared, blocking, is_command};
use super::copy::CopyOut;
use super::error_info;
use super::variables::TIME_ZONE;
use crate::catalog::POSTGRES_VERSION;
use crate::refusal::{Refusal, state};
use crate::statement;

#[derive(Clone)]
pub(super) struct Protocol {
    connection: Arc<Connection>,
    connections: Arc<ConnectionManager>,
}

impl Protocol {
    pub fn new(connection: Connection, connections: Arc<ConnectionManager>) -> Self {
        Self { connection: Arc::new(connection), connections }
    }

    async fn command<C>(&self, client: &mut C, statement: &Statement) -> PgWireResult<()>
    where
        C: ClientInfo + ClientPortalStore<PortalStore: PortalStore> + Sink<Reply, Error: Debug> + Unpin,
        PgWireError: From<C::Error>,
    {
        let zone = || self.connection.variables().show(TIME_ZONE);
        let (zone_before, mut in_transaction) = (zone()?, client.transaction_status() != TransactionStatus::Idle);
        let tag = self.connection.command(statement, &mut in_transaction)?;
        client.set_transaction_status(if in_transaction {
            TransactionStatus::Transaction
        } else {
            TransactionStatus::Idle
        });
        match statement {
            Statement::Deallocate { name, .. } => client.portal_store().rm_statement(&name.value),
            Statement::Commit { .. } | Statement::Rollback { savepoint: None, .. } => {
                client.portal_store().clear_portals()
            }
            _ => {}
        }
        let zone = zone()?;
        if zone != zone_before {
            client.feed(Reply::ParameterStatus(ParameterStatus::new("TimeZone".into(), zone))).await?;
        }
        query::send_execution_response(client, Tag::new(tag)).await
    }
}

impl PgWireServerHandlers for Protocol {
    fn startup_handler(&self) -> Arc<impl StartupHandler> {
        Arc::new(self.clone())
    }

    fn simple_query_handler(&self) -> Arc<impl SimpleQueryHandler> {
        Arc::new(self.clone())
    }

    fn extended_query_handler(&self) -> Arc<impl ExtendedQueryHandler> {
        Arc::new(self.clone())
    }

    fn cancel_handler(&self) -> Arc<impl CancelHandler> {
        Arc::new(DefaultCancelHandler::new(self.connections.clone()))
    }
}

#[async_trait]
impl StartupHandler for Protocol {
    async fn on_startup<C>(&self, client: &mut C, message: PgWireFrontendMessage) -> PgWireResult<()>
    where
        C: ClientInfo + Sink<Reply, Error: Debug> + Unpin + Send + Sync,
        PgWireError: From<C::Error>,
    {
        let fatal = |refusal| PgWireError::UserError(error_info("FATAL", &refusal));
        match message {
            PgWireFrontendMessage::Startup(startup) => {
                auth::protocol_negotiation(client, &startup).await?;
                auth::save_startup_parameters_to_metadata(client, &startup);
                let config = self.connection.live.get();
                if config.tls.is_some() && !client.is_secure() {
                    return Err(fatal(Refusal::usage("28000", "this server only takes connections with TLS")));
                } else if !config.tokens.is_empty() {
                    client.set_state(PgWireConnectionState::AuthenticationInProgress);
                    return Ok(client.send(Reply::Authentication(Authentication::CleartextPassword)).await?);
                }
            }
            PgWireFrontendMessage::PasswordMessageFamily(sent) => {
                drop(self.connection.secret.set(sent.into_password()?.password))
            }
            _ => return Ok(()),
        }
        self.connection.engine().map_err(fatal)?;
        self.connection.variables().start(client.metadata()).map_err(fatal)?;
        let (id, secret) = RandomPidSecretKeyGenerator::default().generate(client);
        client.set_pid_and_secret_key(id, secret.clone());
        let (cancels, registration) = self.connections.register(id, secret);
        self.connection.cancels.get_or_init(|| cancels);
        client.session_extensions().insert(registration);
        let mut facts = DefaultServerParameterProvider::default();
        facts.server_version = POSTGRES_VERSION.into();
        facts.time_zone = self.connection.variables().show(TIME_ZONE)?;
        (facts.is_superuser, facts.default_transaction_read_only) = (false, true);
        auth::finish_authentication(client, &facts).await
    }
}

#[async_trait]
impl SimpleQueryHandler for Protocol {
    async fn on_query<C>(&self, client: &mut C, message: Query) -> PgWireResult<()>
    where
        C: ClientInfo + ClientPortalStore<PortalStore: PortalStore> + Sink<Reply, Error: Debug> + Unpin + Send + Sync,
        PgWireError: From<C::Error>,
    {
        SimpleQueryHandler::do_query(self, client, &message.query).await?;
        query::send_ready_for_query(client, client.transaction_status()).await
    }

    /// Sends each answer itself, so that a statement starts only after the one before it has succeeded.
    async fn do_query<C>(&self, client: &mut C, sql: &str) -> PgWireResult<Vec<Response>>
    where
        C: ClientInfo + ClientPortalStore<PortalStore: PortalStore> + Sink<Reply, Error: Debug> + Unpin + Send + Sync,
        PgWireError: From<C::Error>,
    {
        let statements = parse(sql).await?;
        if statements.is_empty() {
            client.feed(Reply::EmptyQueryResponse(EmptyQueryResponse::new())).await?;
        }
        for statement in statements {
            if is_command(&statement) {
                self.command(client, &statement).await?;
            } else if let Some((copy, query)) = CopyOut::of(&statement)? {
                copy.send(client, self.connection.query(query, &copy.format()).await?).await?;
            } else {
                let response = self.connection.query(statement, &Format::UnifiedText).await?;
                query::send_query_response(client, response, true).await?;
            }
        }
        Ok(Vec::new())
    }
}

async fn parse(sql: &str) -> Result<Vec<Statement>, Refusal> {
    let sql = sql.to_owned();
    blocking(move || statement::parse(&sql)).await
}

#[async_trait]
impl QueryParser for Protocol {
    type Statement = Arc<Prepared>;

    async fn parse_sql<C>(&self, _: &C, sql: &str, types: &[Option<Type>]) -> PgWireResult<Option<Arc<Prepared>>>
    where
        C: ClientInfo + Unpin + Send + Sync,
    {
        let mut statements = parse(sql).await?;
        if statements.len() > 1 {
            return Err(Refusal::usage(state::SYNTAX, "a prepared statement can hold only one command").into());
        }
        let types = types.iter().map(|kind| kind.clone().filter(|kind| *kind != Type::UNKNOWN)).collect();
        Ok(statements.pop().map(|statement| Arc::new(Prepared::new(statement, types))))
    }

    fn get_parameter_types(&self, prepared: &Arc<Prepared>) -> PgWireResult<Vec<Type>> {
        Ok(prepared.parameter_types())
    }

    fn get_result_schema(&self, prepared: &Arc<Prepared>, _: Option<&Format>) -> PgWireResult<Vec<FieldInfo>> {
        Ok(prepared.columns())
    }
}

#[async_trait]
impl ExtendedQueryHandler for Protocol {
    type Statement = Arc<Prepared>;
    type QueryParser = Self;

    fn query_parser(&self) -> Arc<Self> {
        Arc::new(self.clone())
    }

    async fn do_describe_statement<C>(
        &self,
        _: &mut C,
        stored: &StoredStatement<Arc<Prepared>>,
    ) -> PgWireResult<DescribeStatementResponse>
    where
        C: ClientInfo + Unpin + Send + Sync,
    {
        let prepared = &stored.statement;
        if is_command(&prepared.statement) {
            return Ok(DescribeStatementResponse::no_data());
        }
        self.connection.describe(prepared).await?;
        Ok(DescribeStatementResponse::new(self.get_parameter_types(prepared)?, self.get_result_schema(prepared, None)?))
    }

    /// Starts the query, so that the columns described are those of the rows that follow.
    async fn do_describe_portal<C>(
        &self,
        _: &mut C,
        portal: &Portal<Arc<Prepared>>,
    ) -> PgWireResult<DescribePortalResponse>
    where
        C: ClientInfo + Unpin + Send + Sync,
    {
        let (prepared, mut progress) = (&portal.statement.statement, portal.state.lock().await);
        if matches!(*progress, PortalExecutionState::Initial) && !is_command(&prepared.statement) {
            *progress = PortalExecutionState::Suspended(self.connection.start(portal, true).await?);
        }
        Ok(DescribePortalResponse::new(match &*progress {
            PortalExecutionState::Suspended(response) => response.row_schema.to_vec(),
            _ => prepared.columns(),
        }))
    }

    async fn on_execute<C>(&self, client: &mut C, message: Execute) -> PgWireResult<()>
    where
        C: ClientInfo + ClientPortalStore + Sink<Reply, Error: Debug> + Unpin + Send + Sync,
        C::PortalStore: PortalStore<Statement = Arc<Prepared>>,
        PgWireError: From<C::Error>,
    {
        let name = message.name.as_deref().unwrap_or(DEFAULT_NAME);
        let Some(Entry::Value(portal)) = client.portal_store().get_portal(name) else {
            return self._on_execute(client, message).await;
        };
        let statement = &portal.statement.statement.statement;
        if is_command(statement) {
            return self.command(client, statement).await;
        }
        let (mut progress, max_rows) = (portal.state.lock().await, usize::try_from(message.max_rows).unwrap_or(0));
        let response = match std::mem::replace(&mut *progress, PortalExecutionState::Finished) {
            PortalExecutionState::Initial => ExtendedQueryHandler::do_query(self, client, &portal, max_rows).await,
            PortalExecutionState::Suspended(response) => Ok(Response::Query(response)),
            PortalExecutionState::Finished => Ok(Response::EmptyQuery),
        };
        let outcome = match response {
            Ok(Response::Query(mut rows)) => {
                query::send_partial_query_response(client, &mut rows, max_rows).await.map(|more| {
                    if more {
                        *progress = PortalExecutionState::Suspended(rows);
                    }
                })
            }
            Ok(_) => query::send_execution_response(client, Tag::new("SELECT").with_rows(0)).await,
            Err(error) => Err(error),
        };
        // Asked for more, a portal that failed must not look as if it had ended.
        outcome.inspect_err(|_| client.portal_store().rm_portal(name))
    }

    async fn do_query<C>(&self, _: &mut C, portal: &Portal<Arc<Prepared>>, _: usize) -> PgWireResult<Response>
    where
        C: ClientInfo + Unpin + Send + Sync,
    {
        Ok(Response::Query(self.connection.start(portal, false).await?))
    }
}
