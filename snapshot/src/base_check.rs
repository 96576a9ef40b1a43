//! Holds a base against the log that it stands for.

use std::sync::Arc;

use lakewind_lake::schema::StoredColumn;
use lakewind_lake::{Result, Table, parallel};

use crate::base::Reach;
use crate::compare::{Comparison, Side};
use crate::merge::{KeyOrder, WindowPlan, with_order};
use crate::projection::Projection;
use crate::state::StateRead;
use crate::view::View;

/// How many rows differ between the state at `reach` as its base gives it, and as the log alone does.
pub fn differences_from_log(
    table: &Table,
    key: &[String],
    order: Arc<KeyOrder>,
    reach: Reach,
    budget_bytes: usize,
) -> Result<usize> {
    let projection = Projection::new(table.schema(), table.schema().columns_at(reach.instant), Some(reach.instant));
    let stored = with_order(projection.sources().iter().map(StoredColumn::field));
    let read = StateRead::new(table, order, reach, projection.sources(), budget_bytes);
    let (with_base, mut pieces) = read.pieces()?;
    let (without, more) = StateRead { base_limit: None, ..read }.pieces()?;
    pieces.extend(more.into_iter().map(|piece| piece.into_later(None)));
    let view = Arc::new(View::plain(projection));
    let side = |state| Side { state: Some(state), stored: stored.clone(), view: view.clone() };
    let comparison = Comparison {
        earlier: side(with_base),
        later: side(without),
        table: table.name().to_string(),
        key: key.into(),
        spellings: Vec::new(),
        adds_on: false,
    };
    let counts =
        parallel::map(WindowPlan::cut(pieces), move |plan| Ok(comparison.differences(&plan.load()?)?.each.len()))?;
    Ok(counts.iter().sum())
}
