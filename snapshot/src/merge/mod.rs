//! Brings all versions of each key together, one key range at a time.
//!
//! Every input becomes sorted *pieces*: the row groups of sorted files, or slices of rows sorted
//! here. A [`Window`] is one key range of all pieces. Windows are independent, so they run in
//! parallel and bound the memory. Only keys are sorted; other columns are gathered once, at the end.

mod gather;
mod input;
mod key_set;
mod keys;
mod later_keys;
mod limits;
mod order;
mod piece;
mod pieces;
mod range;
mod rule;
mod scan;
mod sorter;
mod spool;
mod window;

pub use input::Input;
pub(crate) use key_set::KeySet;
pub use key_set::MAX_LOOKED_UP;
pub(crate) use limits::{Position, RowLimits};
pub use order::KeyOrder;
pub(crate) use piece::{Block, Piece};
pub use piece::{GROUPS_PROPERTY, GroupSummary};
pub(crate) use range::KeyRange;
pub(crate) use rule::{Changes, Donor, Picks};
pub use scan::{Scan, with_order};
pub(crate) use spool::Spool;
pub(crate) use window::{Entry, Job, for_windows};
pub use window::{Window, WindowPlan};
