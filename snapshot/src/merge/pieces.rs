//! From a scan's row groups to sorted pieces.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use lakewind_lake::{Result, parallel};

use super::input::{Input, Unit, whole_bytes};
use super::later_keys::LaterKeys;
use super::piece::{Block, GroupSummary, Piece};
use super::scan::Scan;
use super::sorter::{Ranked, Sorter, Unsorted};
use super::window::WindowPlan;

/// What a sorted run holds in memory while it is merged.
const RUN_BYTES: usize = 8 << 20;
const FILES_WORTH_SIFTING: usize = 3;

impl Scan {
    /// Reads and sorts whatever is not sorted yet. Of two rows at the same place, the later input's comes later.
    pub fn windows(self, inputs: Vec<Input>) -> Result<Vec<WindowPlan>> {
        self.pieces(inputs).map(WindowPlan::cut)
    }

    pub(crate) fn pieces(self, inputs: Vec<Input>) -> Result<Vec<Piece>> {
        let streamed = self.runs_to_stream(&inputs);
        let is_streamed = |Input { file, settled_at, .. }: &Input| {
            settled_at.is_some() || file.facts.run.as_ref().is_some_and(|run| streamed.contains(&run.id))
        };
        let scan = Arc::new(self);
        let (sorted, unsorted): (Vec<_>, Vec<_>) =
            scan.open(inputs)?.into_iter().enumerate().partition(|(_, (open, _))| is_streamed(&open.input));
        let stream =
            |(rank, unit): (usize, Unit)| (rank, vec![scan.piece(unit.0.footer.groups[unit.1].clone(), unit, None)]);
        let mut pieces: Vec<_> = sorted.into_iter().map(stream).collect();
        let mut sorter = Sorter::new(scan.clone(), unsorted.iter().map(|(_, unit)| unit));
        match scan.winners_only && scan.keys.is_none() && unsorted.len() >= FILES_WORTH_SIFTING {
            true => scan.sift(unsorted, &mut sorter, &mut pieces)?,
            false => {
                unsorted.into_iter().try_for_each(|(rank, unit)| sorter.add(Unsorted { rank, unit, rows: None }))?
            }
        }
        pieces.extend(sorter.finish()?);
        pieces.sort_by_key(|(rank, _)| *rank);
        Ok(pieces.into_iter().flat_map(|(_, pieces)| pieces).collect())
    }

    /// Rows that are in order where they are stored.
    fn piece(self: &Arc<Self>, summary: GroupSummary, unit: Unit, rows: Option<BooleanBuffer>) -> Piece {
        let (scan, early_scan, early_unit) = (self.clone(), self.clone(), unit.clone());
        let mut piece = Piece::new(summary, move || scan.read(&unit, rows.clone()));
        piece.fetch_ahead = Some(Box::new(move || early_scan.fetch_ahead(&early_unit)));
        piece
    }

    /// Reads the keys from the last file back, and sorts only the rows that nothing later outranks.
    fn sift(
        self: &Arc<Self>,
        mut units: Vec<(usize, Unit)>,
        sorter: &mut Sorter,
        in_order: &mut Vec<Ranked>,
    ) -> Result<()> {
        units.sort_by_key(|(_, (open, _))| Reverse(open.input.file.facts.max_seq));
        let (scan, mut later, mut run_start) = (self.clone(), LaterKeys::new(self.budget_bytes), None);
        let take = |(rank, unit, block): (usize, Unit, Option<Block>)| {
            let Some(block) = block else { return sorter.add(Unsorted { rank, unit, rows: None }) };
            let (facts, keys) = (&unit.0.input.file.facts, &block.keys);
            let left = later.sift(&block, facts);
            let rows = Some(left.clone()).filter(|left| left.count_set_bits() < left.len());
            let (first, last) = (keys.to_bound(0), keys.to_bound(keys.len() - 1));
            // Files of rising keys, such as an initial read's, make a sorted run as they are.
            let is_sorted = run_start.as_ref().is_none_or(|start| last < *start) && keys.are_rising();
            later.add(block, &left, facts);
            if left.count_set_bits() == 0 {
                Ok(())
            } else if is_sorted {
                run_start = Some(first.clone());
                let summary = GroupSummary { first, last, decoded_bytes: whole_bytes(&unit) as usize };
                in_order.push((rank, vec![self.piece(summary, unit, rows)]));
                Ok(())
            } else {
                sorter.add(Unsorted { rank, unit, rows })
            }
        };
        parallel::for_each(units, move |(rank, unit)| scan.read_keys(&unit).map(|keys| (rank, unit, keys)), take)
    }

    /// The largest runs in this order, as many as the budget allows. The others are sorted again with the unsorted files.
    fn runs_to_stream(&self, inputs: &[Input]) -> HashSet<String> {
        let inputs = if self.keys.is_some() { &[] } else { inputs };
        let mut bytes_by_run: HashMap<&String, u64> = HashMap::new();
        for facts in inputs.iter().map(|input| &input.file.facts) {
            if let Some(run) = facts.run.as_ref().filter(|run| run.order == self.order.name()) {
                *bytes_by_run.entry(&run.id).or_default() += facts.decoded_bytes;
            }
        }
        let mut runs: Vec<_> = bytes_by_run.into_iter().map(|(id, bytes)| (bytes, id)).collect();
        runs.sort_unstable();
        runs.into_iter().rev().take(self.budget_bytes / RUN_BYTES).map(|(_, id)| id.clone()).collect()
    }
}
