//! `--where`: one SQL condition, applied after the merge.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use chrono_tz::Tz;
use datafusion::common::DFSchema;
use datafusion::error::DataFusionError;
use datafusion::execution::SessionState;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{self, EmptyRelation, Expr, ExprSchemable, LogicalPlan};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::prelude::SessionConfig;
use datafusion::sql::sqlparser::ast::ExprWithAlias;
use lakewind_expression::parse::{self, Unreadable};
use lakewind_expression::types::schema_in_zone;
use lakewind_lake::columnar::batch_of;
use lakewind_lake::{Error, Result, SourceTime};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// All that decides what a filter passes, so that another machine can make the same one.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Wording {
    sql: String,
    zone: Tz,
    now: SourceTime,
}

pub(crate) struct Filter {
    /// The columns that the condition reads.
    pub schema: SchemaRef,
    pub expression: Expr,
    pub wording: Wording,
    condition: Arc<dyn PhysicalExpr>,
}

fn unusable(error: DataFusionError) -> Error {
    Error::Usage(format!("the filter cannot be used: {}", error.find_root().message()))
}

fn unreadable(why: Unreadable) -> Error {
    Error::Usage(match why {
        Unreadable::TooLarge { .. } => format!("the filter is too long: {why}"),
        Unreadable::TooDeep => format!("the filter is {why}"),
        Unreadable::Syntax(_) => format!("the filter cannot be used: {why}"),
    })
}

/// Kept for each zone, since registering the functions takes longer than a lookup.
fn planner(zone: Tz) -> Arc<SessionState> {
    static PLANNERS: LazyLock<Mutex<HashMap<Tz, Arc<SessionState>>>> = LazyLock::new(Mutex::default);
    let new = || {
        let mut config = SessionConfig::new();
        config.options_mut().sql_parser.enable_ident_normalization = false;
        Arc::new(lakewind_expression::session(config, zone).build())
    };
    PLANNERS.lock().entry(zone).or_insert_with(new).clone()
}

/// Puts the condition through a query's rules, and works out its constants.
fn settle(
    state: &SessionState,
    condition: Expr,
    inputs: Arc<DFSchema>,
    now: SourceTime,
) -> Result<Expr, DataFusionError> {
    let rows = LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: false, schema: inputs.clone() });
    let plan = LogicalPlan::Filter(logical_expr::Filter::try_new(condition, rows.into())?);
    let plan = state.analyzer().execute_and_check(plan, state.config_options(), |_, _| {})?;
    let context = SimplifyContext::builder()
        .with_schema(inputs)
        .with_config_options(state.config_options().clone())
        .with_query_execution_start_time(Some(now.utc()));
    ExprSimplifier::new(context.build()).simplify(plan.expressions().swap_remove(0))
}

impl Filter {
    pub fn new(sql: &str, columns: &[FieldRef], zone: Tz) -> Result<Self> {
        Self::worded(Wording { sql: sql.into(), zone, now: SourceTime::now() }, columns)
    }

    pub fn worded(wording: Wording, columns: &[FieldRef]) -> Result<Self> {
        let expr = parse::condition(&wording.sql).map_err(unreadable)?;
        let state = planner(wording.zone);
        let described = |fields: Vec<FieldRef>| DFSchema::try_from(schema_in_zone(&Schema::new(fields), wording.zone));
        let typed = described(columns.to_vec())
            .and_then(|all| state.create_logical_expr_from_sql_expr(ExprWithAlias { expr, alias: None }, &all))
            .map_err(unusable)?;
        let named = typed.column_refs();
        let read = columns.iter().filter(|field| named.iter().any(|column| column.name == *field.name()));
        let inputs = Arc::new(described(read.cloned().collect()).map_err(unusable)?);
        match typed.get_type(&*inputs).map_err(unusable)? {
            DataType::Boolean => {}
            other => return Err(Error::Usage(format!("the filter gives {other}, not true or false"))),
        }
        let expression = settle(&state, typed, inputs.clone(), wording.now).map_err(unusable)?;
        let condition = state.create_physical_expr(expression.clone(), &inputs).map_err(unusable)?;
        Ok(Self { schema: inputs.inner().clone(), expression, wording, condition })
    }

    pub fn passes(&self, batch: &RecordBatch) -> Result<BooleanArray> {
        let column =
            |field: &Arc<Field>| cast(batch.column(batch.schema_ref().index_of(field.name())?), field.data_type());
        let columns = self.schema.fields().iter().map(column).collect::<Result<_, _>>()?;
        let inputs = batch_of(self.schema.clone(), columns, batch.num_rows())?;
        let passes = self
            .condition
            .evaluate(&inputs)
            .and_then(|passes| passes.into_array(batch.num_rows()))
            .map_err(unusable)?;
        Ok(passes.as_boolean().clone())
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, Date32Array, Decimal128Array, Float64Array, Int32Array, Int64Array};

    use super::*;
    use crate::narrow;

    fn row() -> RecordBatch {
        let total = Decimal128Array::from(vec![101]).with_precision_and_scale(10, 2).unwrap();
        RecordBatch::try_from_iter([
            ("id", Arc::new(Int64Array::from(vec![7])) as ArrayRef),
            ("Small", Arc::new(Int32Array::from(vec![i32::MAX]))),
            ("tiny", Arc::new(Float64Array::from(vec![1e-20]))),
            ("total", Arc::new(total)),
            ("day", Arc::new(Date32Array::from(vec![2_932_896]))),
        ])
        .unwrap()
    }

    fn filter(sql: &str) -> Result<Filter> {
        Filter::new(sql, row().schema().fields(), Tz::UTC)
    }

    fn passes(sql: &str) -> Result<bool> {
        Ok(filter(sql)?.passes(&row())?.value(0))
    }

    #[track_caller]
    fn refused(sql: &str, words: &str) {
        let outcome = passes(sql);
        assert!(matches!(&outcome, Err(Error::Usage(why)) if why.contains(words)), "{sql:.60}: {outcome:?}");
    }

    #[test]
    fn no_value_is_rounded() {
        for sql in [
            "coalesce(tiny, 0.5) > 0",
            "case when id = 7 then tiny else 0.5 end = 1e-20",
            "greatest(tiny, 0.0) > 0 and tiny < total and tiny < 1e300",
            "total <> '1.005' and total = 1.01",
            "day = '9999-12-31' and day > timestamp '3000-01-01 00:00' and day < 'infinity'",
            "Small + 1 = 2147483648 -- a comment",
        ] {
            assert!(passes(sql).unwrap(), "{sql}");
        }
    }

    #[test]
    fn overflow_is_an_error() {
        for sql in ["id + 9223372036854775807 < 0", "Small * Small = 1", "id > 9223372036854775807 + 1"] {
            refused(sql, "verflow");
        }
    }

    #[test]
    fn nothing_may_follow_the_condition() {
        for sql in ["id = 7 nonsense", "id = 7; id = 8", "id = 7) or (true", "id = 7 as seven", "id = 7 limit 1"] {
            refused(sql, "the end of the condition");
        }
    }

    #[test]
    fn no_text_exhausts_the_stack_or_the_parser() {
        let nested = |open: &str, core: &str, close: &str, count| open.repeat(count) + core + &close.repeat(count);
        for count in [60, 400, 4000] {
            refused(&nested("interval ", "'1 day'", "", count), "too long");
            refused(&nested("", "id::int", "[]", count), "too long");
        }
        refused(&nested("array[", "1 +", "]", 45), "the filter");
        refused(&nested("cast(", "1 +", " as int)", 45), "the filter");
        refused(&nested("", "id", "-1", 290), "too long");
        refused(&nested("coalesce(", "id", ", 1)", 40), "too long");
        refused(&nested("(", "id = 7", " between false and true)", 40), "too long");
        refused("cardinality(range(100000000000)) > 0", "range");
        assert!(passes(&(nested("", "id", "-1", 48) + " = -41")).unwrap());
        assert!(passes(&(nested("", "id", "-1", 48) + " = -41" + &" or id > 9".repeat(240))).unwrap());
        assert!(passes(&(nested("abs(", "id", ")", 40) + " = 7")).unwrap());
        assert!(passes(&(nested("coalesce(tiny, ", "1", ")", 20) + " > 0")).unwrap());
    }

    #[test]
    fn keys_are_still_looked_up() {
        for (sql, column, count) in [
            ("id = 7", "id", 1),
            ("Small = 3 + 4 and tiny > 0.5", "Small", 1),
            ("id in (1, 2, 3, 4, 5)", "id", 5),
            ("id = any('{1,2}')", "id", 2),
            ("day = '2026-03-01'", "day", 1),
        ] {
            let keys = narrow::keys(&[filter(sql).unwrap().expression], &[column]);
            assert_eq!(keys.map(|keys| keys[0].len()), Some(count), "{sql}");
        }
    }
}
