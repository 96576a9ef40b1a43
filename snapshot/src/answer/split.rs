//! A snapshot in shares, each a range of keys that any machine can read by itself.

use std::sync::Arc;

use lakewind_config::{Config, TableRules};
use lakewind_lake::schema::Column;
use lakewind_lake::{Error, Lake, Result, SourceTime, TableName};
use serde::{Deserialize, Serialize};

use super::{Answer, Kind, fields};
use crate::base::Bases;
use crate::filter::{Filter, Wording};
use crate::merge::{Input, KeyOrder, KeyRange, RowLimits, Scan};
use crate::state::log_inputs;
use crate::{Question, Reading, Request};

/// All that decides a share's rows. It names no lake and holds no secret.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Share {
    pub table: TableName,
    pin: String,
    as_of: SourceTime,
    key: Vec<String>,
    /// The order's name and the columns, which a pin leaves free to widen.
    shape: (String, Vec<Column>),
    shown: Vec<String>,
    filter: Option<Wording>,
    strict: bool,
    range: KeyRange,
}

impl Answer {
    fn snapshot_order(&self) -> Result<&Arc<KeyOrder>> {
        let order = self.order.as_ref().filter(|_| matches!(self.kind, Kind::Snapshot));
        order.ok_or_else(|| Error::Usage("only a snapshot can be split".into()))
    }

    /// Roughly the files that the merge will read. Any others would give the same rows, less evenly shared.
    fn likely_inputs(&self, order: &KeyOrder) -> Result<Vec<Input>> {
        let (bases, limits) = (Bases::list(&self.table)?, RowLimits::up_to(self.reach));
        for reach in bases.within(self.reach) {
            if let Some(base) = bases.get(reach, order.name())? {
                let live = base.live.iter().map(|file| Input::new(&bases.folder, file));
                return Ok(live.chain(log_inputs(&self.table, limits, |file| reach.covers(file))).collect());
            }
        }
        Ok(log_inputs(&self.table, limits, |_| false))
    }

    /// From one to `count` shares of similar size. Their rows, one share after another, are this snapshot's.
    pub fn split(&self, count: usize) -> Result<Vec<Share>> {
        if self.access.name().is_some() {
            return Err(Error::Usage(
                "a snapshot can't be split under a token, whose rules a share would not carry".into(),
            ));
        }
        let order = self.snapshot_order()?;
        let scan =
            Scan { limits: RowLimits::up_to(self.reach), keys: self.keys.clone(), ..Scan::new(order.clone(), [], 0) };
        let share = |range| Share {
            table: self.table.name().clone(),
            pin: self.summary.pin.clone(),
            as_of: self.summary.as_of,
            key: self.key.clone(),
            shape: (order.name().into(), self.columns.clone()),
            shown: self.shown.fields().iter().map(|field| field.name().clone()).collect(),
            filter: self.filter.as_ref().map(|filter| filter.wording.clone()),
            strict: self.strict,
            range,
        };
        Ok(scan.ranges(self.likely_inputs(order)?, count)?.into_iter().map(share).collect())
    }
}

impl Share {
    /// Reads under the key of whoever split the snapshot, who has also judged whether it is complete.
    pub fn open(&self, lake: &Lake, config: &Config) -> Result<Answer> {
        let config = Config { tables: TableRules::all_keyed_by(self.key.clone()), ..config.clone() };
        let request = Request {
            allow_incomplete: true,
            ..Request::new(self.table.as_str(), Question::At(self.as_of.to_string()))
        };
        let mut answer = Reading::open(lake, config.into(), Some(self.pin.clone()))?.answer(&request)?;
        if (answer.snapshot_order()?.name(), &answer.columns) != (&self.shape.0, &self.shape.1) {
            return Err(Error::Conflict(format!("the columns of {} changed while it was read; ask again", self.table)));
        }
        if let Some(wording) = &self.filter {
            let columns: Vec<_> = fields(&answer.columns).collect();
            answer = answer.filtered(Filter::worded(wording.clone(), &columns)?);
        }
        let shown: Vec<_> = self.shown.iter().map(|name| answer.shown.index_of(name)).collect::<Result<_, _>>()?;
        Ok(Answer { strict: self.strict, range: self.range.clone(), ..answer.keep_columns(&shown)? })
    }
}
