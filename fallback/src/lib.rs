//! Outside databases and dumps: loading from them, comparing with them, and mirroring into them.
//!
//! ```no_run
//! use lakewind_fallback::{DatabaseDump, Loader, MassDelete};
//!
//! let (lake, config) = (lakewind_lake::Lake::open("./lakewind-data")?, Default::default());
//! let mut dump = DatabaseDump::open(&lake, &config, "postgres://reader@db/shop", |table| table.starts_with("public."))?;
//! Loader { lake: &lake, config: &config, mass_delete: MassDelete::Refuse, on_progress: &|_| Ok(()) }.load(&mut dump)?;
//! # Ok::<(), lakewind_lake::Error>(())
//! ```

mod database;
mod differences;
mod file;
mod intake;
mod integrity;
mod load;
mod masked;
mod mirror;
mod plan_b;
mod verify;

pub use database::DatabaseDump;
pub use file::FileDump;
pub use intake::Dump;
pub use integrity::check_integrity;
pub use load::{LoadReport, Loader, MassDelete};
pub use mirror::{Mirror, Mirrored};
pub use plan_b::PlanB;
pub use verify::{Verdict, Verifier};
