//! What all formats share: values, the types they travel in, and the one column builder. No I/O.

pub mod buffer;
pub mod calendar;
pub(crate) mod layout;
mod members;
mod number;
pub(crate) mod rows;
mod stencil;
pub(crate) mod template;
pub mod value;
pub mod wire;

/// Why a message cannot be decoded, in words for its dead letter.
pub type Reason = String;
