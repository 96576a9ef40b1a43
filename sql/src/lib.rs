//! Read-only SQL over the lake, as a call and as a PostgreSQL port.
//!
//! ```no_run
//! use std::sync::Arc;
//!
//! use lakewind_sql::{Engine, Settings};
//!
//! let engine = Engine::new(lakewind_lake::Lake::open("./lakewind-data")?, Arc::default())?;
//! let sql = "select count(*) from snapshot('shop.orders', 'yesterday')";
//! for batch in engine.query(sql, &Settings::default(), Arc::new(|| false))? {
//!     println!("{:?}", batch?);
//! }
//! # Ok::<(), lakewind_lake::Error>(())
//! ```

mod catalog;
mod engine;
mod planner;
mod postgres;
mod refusal;
mod rewrite;
mod rows;
mod scan;
mod statement;
mod tables;
mod types;

pub use engine::{Engine, Settings, check_statements};
pub use rows::Rows;
