//! Plans each kind of answer as jobs that make its rows, in order.

use std::sync::{Arc, Once};

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::datatypes::{Schema, SchemaRef};
use lakewind_config::Mask;
use lakewind_lake::change::{OP, SEQ, SUPERSEDED, TS, repeated_instant, system_named};
use lakewind_lake::columnar::conform;
use lakewind_lake::schema::{Column, StoredColumn};
use lakewind_lake::{Error, Op, Result, SourceTime};

use super::{Answer, Kind};
use crate::base::Reach;
use crate::gate::Gate;
use crate::merge::{Job, KeyOrder, Position, RowLimits, for_windows, with_order};
use crate::projection::Projection;
use crate::slice::SliceRead;
use crate::state::{Filled, Found, StateRead};
use crate::view::{OnMissing, View};
use crate::{history, lead};

pub(super) type Jobs = Vec<Job<RecordBatch>>;

fn as_changes(view: &View, stored: &Filled) -> Result<RecordBatch> {
    view.apply(stored, lead::order_columns(&stored.batch)?)?.filtered()
}

/// The stored columns that a view reads.
pub(super) fn stored_schema(view: &View, wants_order: bool) -> SchemaRef {
    let fields: Vec<_> = view.sources().iter().map(StoredColumn::field).collect();
    if wants_order || view.needs_order() { with_order(fields) } else { Arc::new(Schema::new(fields)) }
}

impl Answer {
    pub(super) fn jobs(&self) -> Result<Jobs> {
        match self.kind {
            Kind::Snapshot => self.snapshot(),
            Kind::Slice(from) => self.slice(|read| read.between(from, self.reach)),
            Kind::Arrivals(after, end) => {
                self.slice(|read| end.0.map_or(Ok(Vec::new()), |end| read.arrived(after.0, end)))
            }
            Kind::Bootstrap(end) => end.0.map_or(Ok(Vec::new()), |end| self.bootstrap(end)),
            Kind::History => self.history(),
            Kind::Net(from) => self.net(from),
        }
    }

    /// With `at`, the columns are as they were then, also in older rows. Without, each row is as it was sent.
    pub(super) fn view(&self, shown: SchemaRef, at: Option<SourceTime>) -> View {
        let is_read = |name: &str| {
            self.filter.iter().map(|filter| &filter.schema).chain([&shown]).any(|schema| schema.index_of(name).is_ok())
        };
        let is_seen = |column: &&Column| self.masks.on(&column.name) != Some(Mask::Hide);
        let columns: Vec<_> =
            self.true_columns.iter().filter(|column| is_read(&column.name)).filter(is_seen).cloned().collect();
        let masked =
            |(index, column): (usize, &Column)| Some((index, self.masks.on(&column.name)?, column.kind.clone()));
        View {
            rule: self.rule.clone(),
            has_key: !self.key.is_empty(),
            masks: columns.iter().enumerate().filter_map(masked).collect(),
            projection: Projection::new(self.table.schema(), columns, at),
            lead: self.lead.clone(),
            filter: self.filter.clone(),
            on_missing: if self.strict { OnMissing::Refuse } else { OnMissing::Warn(Once::new()) },
            shown,
        }
    }

    pub(super) fn state(&self, view: &View, reach: Reach) -> Result<StateRead<'_>> {
        let order = self.order.clone().ok_or_else(|| Error::Failed("a slice has no state".into()))?;
        let read = StateRead::new(&self.table, order, reach, view.sources(), self.budget_bytes);
        Ok(StateRead { keys: self.keys.clone(), range: self.range.clone(), winners_only: !self.key.is_empty(), ..read })
    }

    /// Each key's winner, as `finish` makes it.
    fn winners(
        &self,
        view: View,
        reach: Reach,
        as_changes: bool,
        finish: fn(&View, &Filled) -> Result<RecordBatch>,
    ) -> Result<Jobs> {
        let stored = stored_schema(&view, as_changes);
        let with_order = as_changes || view.needs_order();
        let (state, windows) = StateRead { with_order, ..self.state(&view, reach)? }.plan()?;
        let (is_keyless, name) = (self.key.is_empty(), self.table.name().clone());
        Ok(for_windows(windows, move |window| match is_keyless {
            true => finish(&view, &state.bag_rows(window, &stored, name.as_str())?),
            false => {
                let mut picks = state.winners(window, as_changes)?;
                // The view would drop these too, but only after all their columns had been copied.
                if let Some(rule) = view.rule.as_ref().filter(|_| !with_order) {
                    let sources = rule.projection.sources();
                    let schema = Arc::new(Schema::new(sources.iter().map(StoredColumn::field).collect::<Vec<_>>()));
                    picks.retain(&rule.admits(&picks.gather(window, &schema, &sources)?)?);
                }
                finish(&view, &state.gather(picks, window, &stored)?)
            }
        }))
    }

    fn snapshot(&self) -> Result<Jobs> {
        let view = self.view(self.shown.clone(), Some(self.shape_time));
        self.winners(view, self.reach, false, |view, stored| view.apply(stored, Vec::new())?.filtered())
    }

    fn bootstrap(&self, end: Position) -> Result<Jobs> {
        let reach = Reach { instant: SourceTime::MAX, arrival: end.arrival() };
        let view = || self.view(self.shown.clone(), Some(self.shape_time));
        let mut jobs = self.winners(view(), reach, true, as_changes)?;
        if let Some(&Found { seq, ts, .. }) = self.state(&view(), reach)?.truncates()?.last() {
            let place = SEQ.into_iter().zip(seq.0.map(|word| Arc::new(Int64Array::from(vec![word])) as ArrayRef));
            let columns = place.chain([(OP, lead::ops([Op::Truncate].into_iter())), (TS, repeated_instant(ts, 1))]);
            let truncate = as_changes(&view(), &RecordBatch::try_from_iter(columns)?.into());
            jobs.insert(0, Box::new(move || truncate));
        }
        Ok(jobs)
    }

    fn slice(&self, plan: impl FnOnce(&SliceRead) -> Result<Vec<Job<Filled>>>) -> Result<Jobs> {
        let mut view = self.view(self.shown.clone(), None);
        let columns = view.sources();
        let gate = view.rule.take_if(|_| !self.key.is_empty());
        let gate = gate
            .map(|rule| {
                KeyOrder::by_key(&self.table, &self.key).map(|order| Arc::new(Gate { rule, order: order.into() }))
            })
            .transpose()?;
        let stored =
            plan(&SliceRead { table: &self.table, key: &self.key, columns, gate, budget_bytes: self.budget_bytes })?;
        let view = Arc::new(view);
        let job = |stored: Job<Filled>| {
            let view = view.clone();
            Box::new(move || as_changes(&view, &stored()?)) as Job<RecordBatch>
        };
        Ok(stored.into_iter().map(job).collect())
    }

    fn history(&self) -> Result<Jobs> {
        let view = self.view(self.shown.clone(), None);
        let wanted = [&lead::PROVENANCE[..], &[SUPERSEDED]].concat();
        let read = StateRead {
            limits: RowLimits { loads_through: SourceTime::MIN, ..RowLimits::up_to(self.reach) },
            system: &wanted,
            base_limit: None,
            winners_only: false,
            ..self.state(&view, self.reach)?
        };
        let (truncates, (state, windows)) = (read.truncates()?, read.plan()?);
        let stored = with_order(view.sources().iter().map(StoredColumn::field).chain(system_named(&wanted)));
        let provenance = Arc::new(Schema::new(system_named(&lead::PROVENANCE).collect::<Vec<_>>()));
        Ok(for_windows(windows, move |window| {
            let (versions, interval) = history::versions(&state, window, &stored, &truncates)?;
            let origins = conform(&versions.batch, &provenance)?;
            view.apply(&versions, [&lead::order_columns(&versions.batch)?, &interval[..], origins.columns()].concat())?
                .filtered()
        }))
    }
}
