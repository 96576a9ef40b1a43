//! Debezium's change events. JSON and Avro differ only in how a message is taken apart.

mod avro;
mod avro_reader;
mod avro_schema;
mod connect;
mod event;
mod json;
mod key;
mod mongo;
mod registry;
mod source;

pub use avro::Avro;
pub use json::Json;
pub use registry::Registry;
