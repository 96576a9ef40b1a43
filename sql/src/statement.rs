//! Text to statements that only read.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{Select, Statement, Visit, Visitor};
use datafusion_postgres::datafusion_pg_catalog::sql::PostgresCompatibilityParser;
use lakewind_expression::parse;

use crate::catalog;
use crate::refusal::{Refusal, Result, state};

/// Queries on `pg_catalog` are read again by a parser whose time doubles with each level.
const MAX_CATALOG_NESTING: usize = 12;

pub(crate) fn parse(sql: &str) -> Result<Vec<Statement>> {
    let (mut statements, nesting) = parse::statements(sql)?;
    // This parser turns what DataFusion can't run into nulls, so it must never see a query on the lake.
    if statements.iter().any(catalog::reads_only_pg_catalog) {
        parse::at_most(nesting, MAX_CATALOG_NESTING, "levels of nesting on pg_catalog")?;
        for (statement, adapted) in statements.iter_mut().zip(PostgresCompatibilityParser::new().parse(sql)?) {
            if catalog::reads_only_pg_catalog(statement) {
                *statement = adapted;
            }
        }
    }
    Ok(statements)
}

pub(crate) fn parse_one(sql: &str) -> Result<Statement> {
    match <[Statement; 1]>::try_from(parse(sql)?) {
        Ok([statement]) => Ok(statement),
        Err(all) => Err(Refusal::usage(state::SYNTAX, format!("give one statement, not {}", all.len()))),
    }
}

/// Refuses all but queries, wherever in the statement it is.
pub(crate) fn check_read_only(statement: &Statement) -> Result<()> {
    statement.visit(&mut ReadOnly).break_value().map_or(Ok(()), |what| {
        let advice = if what == "COPY" {
            "\n  through the PostgreSQL port, use COPY ... TO STDOUT or psql's \\copy"
        } else {
            ""
        };
        Err(Refusal::usage(state::READ_ONLY, format!("SQL here is read-only, and {what} is not a query{advice}")))
    })
}

struct ReadOnly;

impl Visitor for ReadOnly {
    type Break = String;

    fn pre_visit_statement(&mut self, statement: &Statement) -> ControlFlow<String> {
        use Statement::*;
        match statement {
            Query(_) | Explain { .. } | ExplainTable { .. } | ShowTables { .. } | ShowColumns { .. } => {
                ControlFlow::Continue(())
            }
            other => ControlFlow::Break(other.to_string().split(' ').next().unwrap_or_default().into()),
        }
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<String> {
        if select.into.is_some() { ControlFlow::Break("SELECT INTO".into()) } else { ControlFlow::Continue(()) }
    }
}
