//! Each connector's position and time, from the `source` block.

use lakewind_lake::{Op, SourceTime};

use crate::decode::Reason;
use crate::decode::rows::{Stamp, Timing};
use crate::decode::template::Slot;
use crate::decode::value::Value;

pub struct SourcePlan {
    ts_ms: Slot,
    ts_us: Slot,
    sent_ms: Slot,
    snapshot: Slot,
    log: Log,
}

enum Log {
    MySql {
        file: Slot,
        pos: Slot,
        row: Slot,
        server: Slot,
    },
    SqlServer {
        commit: Slot,
        change: Slot,
        serial: Slot,
    },
    Oracle {
        commit: Slot,
        scn: Slot,
        sequence: Slot,
        commit_ms: Slot,
    },
    Postgres {
        sequence: Slot,
        lsn: Slot,
        transaction: Slot,
    },
    /// MongoDB's cluster time is not always sent, so its partition's order holds.
    None,
}

impl SourcePlan {
    pub fn new(slot: impl Fn(&str) -> Slot, sent_ms: Slot) -> Self {
        let has = |name| slot(name).is_present();
        let log = match () {
            () if has("pos") && has("file") => {
                Log::MySql { file: slot("file"), pos: slot("pos"), row: slot("row"), server: slot("server_id") }
            }
            () if has("commit_lsn") => Log::SqlServer {
                commit: slot("commit_lsn"),
                change: slot("change_lsn"),
                serial: slot("event_serial_no"),
            },
            () if has("scn") => Log::Oracle {
                commit: slot("commit_scn"),
                scn: slot("scn"),
                sequence: slot("txSeq"),
                commit_ms: slot("commit_ts_ms"),
            },
            () if has("lsn") || has("sequence") => {
                Log::Postgres { sequence: slot("sequence"), lsn: slot("lsn"), transaction: slot("txId") }
            }
            () => Log::None,
        };
        Self { ts_ms: slot("ts_ms"), ts_us: slot("ts_us"), sent_ms, snapshot: slot("snapshot"), log }
    }

    pub fn is_binlog(&self) -> bool {
        matches!(self.log, Log::MySql { .. })
    }

    #[inline(always)]
    pub fn stamp(&self, op: Op, values: &[Value]) -> Result<(Op, Stamp), Reason> {
        let count = |slot: Slot| slot.of(values).positive();
        let time = match count(self.ts_us)? {
            Some(micros) => Some(SourceTime(micros)),
            None => self.ts_ms.of(values).millis()?,
        };
        let mut stamp = Stamp { time, sent: self.sent_ms.of(values).millis().unwrap_or(None), ..Stamp::default() };
        match self.log {
            Log::MySql { file, pos, row, server } => {
                let (file, pos) = (file.of(values).numbers().last(), count(pos)?);
                stamp.position = (file.is_some() || pos.is_some()).then(|| [file.unwrap_or(0), pos.unwrap_or(0)]);
                stamp.row = count(row)?.map_or(0, |row| row.try_into().unwrap_or(u32::MAX));
                stamp.server = count(server)?.unwrap_or(0) as u64;
            }
            Log::Postgres { sequence, lsn, transaction } => {
                stamp.transaction = transaction.of(values).integer().map(|number| number as u32);
                // The rows of a COPY share their LSN.
                stamp.ties = op == Op::Insert;
                let (lsns, mut at) = (sequence.of(values), 0);
                // With no commit before it, a change's own LSN orders it among all others.
                (stamp.position, stamp.timing) = match (lsns.next_number(&mut at), lsns.next_number(&mut at)) {
                    (Some(commit), Some(own)) => (Some([commit, own]), Timing::Commit),
                    (own, _) => (count(lsn)?.or(own).map(|own| [own, own]), Timing::CommitUnordered),
                };
            }
            Log::SqlServer { commit, change, serial } => {
                if let Some(commit) = sql_server_lsn(commit.of(values))? {
                    // Two LSNs of 80 bits don't fit, so the change is placed by how far it is before its commit.
                    let change = sql_server_lsn(change.of(values))?.unwrap_or(commit);
                    let nearness = ((1 << 46) - 1u128).saturating_sub((commit >> 16).saturating_sub(change >> 16));
                    stamp.position = Some([(commit >> 17) as i64, (((commit & 0x1ffff) << 46) | nearness) as i64]);
                    stamp.row = (u32::from(change as u16) << 14) | count(serial)?.unwrap_or(0).min(0x3fff) as u32;
                    stamp.timing = Timing::Commit;
                }
            }
            Log::Oracle { commit, scn, sequence, commit_ms } => {
                let (commit, scn, committed) = (count(commit)?, count(scn)?, commit_ms.of(values).millis()?);
                stamp.position = commit.or(scn).zip(count(sequence)?.or(scn)).map(|(commit, within)| [commit, within]);
                stamp.timing = if committed.is_some() && commit.is_some() { Timing::Commit } else { Timing::Statement };
                stamp.time = committed.or(time);
            }
            Log::None => {}
        }
        let in_snapshot = match self.snapshot.of(values) {
            Value::Text(b"incremental") if op == Op::Read => {
                return Ok((op, Stamp { timing: Timing::AtClock, ..stamp }));
            }
            Value::Text(b"false" | b"incremental") => false,
            phase => matches!(phase, Value::Text(_) | Value::True),
        };
        // Old MySQL connectors call their initial reads inserts.
        let is_read = op == Op::Read || (op == Op::Insert && in_snapshot);
        Ok(if is_read { (Op::Read, Stamp { timing: Timing::InitialRead, ..stamp }) } else { (op, stamp) })
    }
}

/// Such as `00000027:00000758:0005`.
fn sql_server_lsn(value: Value) -> Result<Option<u128>, Reason> {
    let parse = |text: &[u8]| {
        let mut parts = str::from_utf8(text).ok()?.split(':').map(|part| u32::from_str_radix(part, 16).ok());
        let [file, block, slot] = [parts.next()??, parts.next()??, parts.next()??].map(u128::from);
        (slot <= 0xffff).then_some((file << 48) | (block << 16) | slot)
    };
    match value {
        Value::Text(b"NULL") | Value::Null | Value::Absent => Ok(None),
        Value::Text(text) if let Some(lsn) = parse(text) => Ok(Some(lsn)),
        other => Err(other.is_not("an LSN")),
    }
}
