//! Key ranges, by which several machines share one merge.

use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use lakewind_lake::{Result, parallel};
use serde::{Deserialize, Serialize};

use super::input::{Input, Unit, whole_bytes};
use super::keys::Keys;
use super::piece::GroupSummary;
use super::scan::Scan;

/// With fewer sorted row groups than this for each range, their summaries are too coarse to cut by.
const GROUPS_PER_RANGE: usize = 4;
const SAMPLED_GROUPS: u64 = 64;
const KEYS_PER_SAMPLE: usize = 256;

/// The encoded keys above `after`, up to `through`. The default is all of them.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct KeyRange {
    after: Option<Vec<u8>>,
    through: Option<Vec<u8>>,
}

/// A key, and the bytes of input that it stands for.
type Mark = (Vec<u8>, f64);

impl KeyRange {
    fn overlaps(&self, first: &[u8], last: &[u8]) -> bool {
        self.after.as_deref().is_none_or(|after| last > after)
            && self.through.as_deref().is_none_or(|through| first <= through)
    }

    pub fn meets(&self, group: &GroupSummary) -> bool {
        self.overlaps(&group.first, &group.last)
    }

    /// Which of `keys` are in the range, unless it has no bounds.
    pub fn holds(&self, keys: &Keys) -> Option<BooleanBuffer> {
        let has = |key: &[u8]| self.overlaps(key, key);
        (self.after.is_some() || self.through.is_some()).then(|| match keys {
            Keys::Integers(keys) => BooleanBuffer::collect_bool(keys.len(), |row| has(&keys[row].to_be_bytes())),
            Keys::Bytes { .. } => BooleanBuffer::collect_bool(keys.len(), |row| has(keys.bytes(row))),
        })
    }

    /// At most `count` ranges in key order, which hold every key between them.
    fn cut(mut marks: Vec<Mark>, count: usize) -> Vec<Self> {
        marks.sort_by(|a, b| a.0.cmp(&b.0));
        let share = marks.iter().map(|(_, bytes)| bytes).sum::<f64>() / count as f64;
        // Nothing lies beyond the last mark.
        marks.pop();
        let (mut ranges, mut after, mut passed) = (Vec::new(), None, 0.0);
        for (key, bytes) in marks {
            passed += bytes;
            let ordinal = ranges.len() + 1;
            if ordinal < count && passed >= share * ordinal as f64 && after.as_ref() != Some(&key) {
                ranges.push(Self { after: after.replace(key.clone()), through: Some(key) });
            }
        }
        ranges.push(Self { after, through: None });
        ranges
    }
}

/// Row groups at even steps through the input, each with the bytes of its step.
fn sample(units: Vec<Unit>) -> Vec<(Unit, u64)> {
    let step = units.iter().map(whole_bytes).sum::<u64>() / SAMPLED_GROUPS;
    let mut passed = 0;
    let pick = |unit: Unit| {
        passed += whole_bytes(&unit);
        (passed > step).then(|| (unit, std::mem::take(&mut passed)))
    };
    units.into_iter().filter_map(pick).collect()
}

impl Scan {
    /// Cuts the keys into at most `count` ranges that take about as much of the inputs each.
    pub(crate) fn ranges(self, inputs: Vec<Input>, count: usize) -> Result<Vec<KeyRange>> {
        let (mut sorted, mut others): (Vec<_>, Vec<_>) =
            self.open(inputs)?.into_iter().partition(|unit| self.summary(unit).is_some());
        if sorted.len() < count.saturating_mul(GROUPS_PER_RANGE) {
            others.append(&mut sorted);
        }
        let summaries = sorted.iter().filter_map(|unit| self.summary(unit));
        let mut marks: Vec<Mark> = summaries.map(|group| (group.last.clone(), group.decoded_bytes as f64)).collect();
        let scan = Arc::new(self);
        let sampled = parallel::map(sample(others), move |(unit, bytes)| {
            let block = scan.read(&unit, None)?;
            let stride = block.keys.len().div_ceil(KEYS_PER_SAMPLE).max(1);
            let weight = bytes as f64 * stride as f64 / block.keys.len() as f64;
            Ok(block.kept_rows().step_by(stride).map(|row| (block.keys.to_bound(row), weight)).collect::<Vec<_>>())
        })?;
        marks.extend(sampled.into_iter().flatten());
        Ok(KeyRange::cut(marks, count))
    }
}
