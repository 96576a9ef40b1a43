//! Plans a net slice, as a comparison of the states at its two ends.

use std::sync::Arc;

use arrow::array::StructArray;
use arrow::buffer::NullBuffer;
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Schema};
use lakewind_lake::columnar::conform;
use lakewind_lake::{Op, Result, SourceTime};

use super::Answer;
use super::jobs::{Jobs, stored_schema};
use crate::base::{Bases, Reach};
use crate::compare::{Comparison, Side};
use crate::lead;
use crate::merge::{RowLimits, WindowPlan, for_windows};
use crate::slice::keys_within;
use crate::state::StateRead;
use crate::view::{View, prepend};

impl Answer {
    pub(super) fn net(&self, from: SourceTime) -> Result<Jobs> {
        let (Some(before), Some(order)) = (self.before.clone(), &self.order) else { return Ok(Vec::new()) };
        let DataType::Struct(own) = before.data_type().clone() else { return Ok(Vec::new()) };
        // A filter on the table's columns picks each state's rows, so that a row that leaves it is a delete.
        let on_result = self.filter.clone().filter(|filter| filter.schema.index_of(self.lead[0].name()).is_ok());
        let mut read = own.to_vec();
        let filtered = super::fields(&self.columns).filter(|field| {
            own.find(field.name()).is_none()
                && on_result.as_ref().is_some_and(|filter| filter.schema.index_of(field.name()).is_ok())
        });
        read.extend(filtered);
        let limits = RowLimits { after: from, loads_through: SourceTime::MIN, ..RowLimits::up_to(self.reach) };
        let is_by_key = self.only_changed_keys_differ(from, limits);
        let keys = match &self.keys {
            None if is_by_key => keys_within(&self.table, order, limits)?,
            keys => keys.clone(),
        };
        let adds_on = is_by_key && self.is_cheaper_to_add(limits)?;
        let view_at = |instant: SourceTime| {
            let view = self.view(Arc::new(Schema::new(read.clone())), Some(instant.min(self.shape_time)));
            View { lead: Vec::new(), filter: view.filter.filter(|_| on_result.is_none()), ..view }
        };
        let read_at = |view: &View, instant: SourceTime| {
            let read = self.state(view, Reach { instant, ..self.reach })?;
            Result::<_>::Ok(StateRead { keys: keys.clone(), with_order: adds_on || view.needs_order(), ..read })
        };
        let (old_view, new_view) = (view_at(from), view_at(self.reach.instant));
        let old_read = read_at(&old_view, from)?;
        let (old_state, mut pieces) = old_read.pieces()?;
        let (new_state, later) = match adds_on {
            true => {
                (old_state.clone(), old_read.later_pieces(RowLimits { after: from, ..RowLimits::up_to(self.reach) })?)
            }
            false => read_at(&new_view, self.reach.instant)?.pieces()?,
        };
        pieces.extend(later.into_iter().map(|piece| piece.into_later(None)));
        let side =
            |state, view: View| Side { state: Some(state), stored: stored_schema(&view, false), view: Arc::new(view) };
        let comparison = Comparison {
            earlier: side(old_state, old_view),
            later: side(new_state, new_view),
            table: self.table.name().to_string(),
            key: self.key.clone(),
            spellings: Vec::new(),
            adds_on,
        };
        let key: Vec<_> = self.key_columns().into_iter().map(|column| column.name).collect();
        let (lead, shown) = ([self.lead[0].clone(), before], self.shown.clone());
        Ok(for_windows(WindowPlan::cut(pieces), move |window| {
            let differences = comparison.differences(window)?;
            let had_row = NullBuffer::from_iter(differences.each.iter().map(|each| each.op != Op::Insert));
            let old = differences.old.columns()[..own.len()].to_vec();
            let old = StructArray::try_new_with_length(own.clone(), old, Some(had_row), differences.each.len())?;
            let ops = lead::ops(differences.each.iter().map(|each| each.op));
            let rows = prepend(&lead, vec![ops, Arc::new(old)], &differences.rows(&key)?)?;
            let passing = on_result.as_ref().map(|filter| filter.passes(&rows)).transpose()?;
            let rows = conform(&rows, &shown)?;
            Ok(passing.map_or(Ok(rows.clone()), |passing| filter_record_batch(&rows, &passing))?)
        }))
    }

    /// Whether the later state is better made from the earlier one and the period's changes than from a base of its own.
    fn is_cheaper_to_add(&self, period: RowLimits) -> Result<bool> {
        let is_within = |base: &&Reach| period.after < base.instant && base.instant <= period.through;
        // Values that follow a key change are filled in for one state at a time.
        Ok(self.table.log().files().all(|file| file.facts.marked_inserts == 0)
            && Bases::list(&self.table)?.reaches.iter().filter(is_within).count() <= 1)
    }

    /// Whether a key with no change in a period has the same row at both its ends.
    fn only_changed_keys_differ(&self, from: SourceTime, limits: RowLimits) -> bool {
        let schema = self.table.schema();
        let is_within = |time: SourceTime| from < time && time <= limits.through;
        !self.key.is_empty()
            && !self.table.log().files().any(|file| file.facts.truncates > 0 && limits.may_hold(file))
            && !schema.loads.iter().any(|load| is_within(load.cut.at))
            && !schema.alterations.iter().any(|altered| is_within(altered.ts))
            && !schema.shapes.iter().any(|shape| is_within(shape.since))
    }
}
