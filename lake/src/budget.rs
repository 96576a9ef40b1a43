//! The process's memory, shared among the reads that run at once.

use parking_lot::{Condvar, Mutex};
use std::time::Duration;

use crate::{Error, Result};

/// A read that finds no room within this time is turned away.
const PATIENCE: Duration = Duration::from_secs(2);

static RESERVED: Mutex<u64> = Mutex::new(0);
static FREED: Condvar = Condvar::new();

/// Given back when it is dropped.
pub struct Reservation(u64);

/// Takes `bytes` out of `limit`. A read that is alone always gets them.
pub fn reserve(bytes: u64, limit: u64) -> Result<Reservation> {
    let mut reserved = RESERVED.lock();
    let is_full = |reserved: &mut u64| *reserved > 0 && *reserved + bytes > limit;
    if FREED.wait_while_for(&mut reserved, is_full, PATIENCE).timed_out() {
        return Err(Error::Conflict(
            "other reads are using the server's memory: try again shortly, or raise `memory`".into(),
        ));
    }
    *reserved += bytes;
    Ok(Reservation(bytes))
}

impl Drop for Reservation {
    fn drop(&mut self) {
        *RESERVED.lock() -= self.0;
        FREED.notify_all();
    }
}
