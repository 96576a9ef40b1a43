//! Every read of the lake: the as-of merge, slices, and the formats that answers leave in.
//!
//! ```no_run
//! use lakewind_snapshot::{Answer, OutputFormat, Question, Request};
//!
//! let lake = lakewind_lake::Lake::open("./lakewind-data")?;
//! let request = Request::new("shop.orders", Question::Day("yesterday".into()));
//! let answer = Answer::prepare(&lake, &Default::default(), &request, &|| false)?;
//! answer.write(OutputFormat::Csv, std::io::stdout(), &|_| {})?;
//! # Ok::<(), lakewind_lake::Error>(())
//! ```

pub mod access;
mod answer;
pub mod base;
mod base_check;
mod compare;
pub mod consumers;
mod cursor;
pub mod describe;
mod dump;
mod filter;
pub mod fold;
mod gate;
mod history;
mod keyless;
mod lead;
pub mod letters;
pub mod merge;
mod narrow;
mod output;
mod pin;
mod projection;
mod reading;
mod refusal;
mod request;
mod slice;
pub mod state;
mod table_key;
mod view;
mod wait;

pub use answer::{Answer, Share, Summary};
pub use base_check::differences_from_log;
pub use compare::{Difference, Differences};
pub use dump::SortedDump;
pub use narrow::key_values;
pub use output::{OutputFormat, Sink, write_batches};
pub use reading::{Outcome, Reading};
pub use request::{Caller, Question, Request, Start, zone_named};
pub use table_key::key_of;
pub use wait::pause;
