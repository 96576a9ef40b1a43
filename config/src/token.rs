//! Tokens, and what the holder of one may do.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{Mask, TablePattern};

/// One `[[token]]` section.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Token {
    pub name: String,
    pub(crate) secret: String,
    #[serde(default)]
    read: Vec<TablePattern>,
    #[serde(default)]
    write: Vec<TablePattern>,
    #[serde(default)]
    admin: Vec<TablePattern>,
    /// By table, then by column.
    #[serde(default)]
    pub(crate) mask: BTreeMap<TablePattern, BTreeMap<String, Mask>>,
    #[serde(default)]
    rows: BTreeMap<TablePattern, String>,
    #[serde(default)]
    pub export_roots: Vec<String>,
}

impl Token {
    /// The tables of each mask and row filter, and a mask's column.
    pub fn rules(&self) -> impl Iterator<Item = (&TablePattern, Option<&str>)> {
        let masks = self
            .mask
            .iter()
            .flat_map(|(tables, masks)| masks.keys().map(move |column| (tables, Some(column.as_str()))));
        masks.chain(self.rows.keys().map(|tables| (tables, None)))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Read,
    Write,
    /// Includes the other two.
    Admin,
}

/// One read, for the audit log. It holds no value, so no filter and no query either.
#[derive(Clone, Debug, Deserialize, Serialize, PartialEq, Eq)]
pub struct Audited {
    pub time: String,
    pub token: String,
    pub table: String,
    pub what: String,
    pub from: Option<String>,
    pub as_of: Option<String>,
    pub columns: Vec<String>,
    pub pin: Option<String>,
}

/// Whom a request is for. With no token, as on the command line, everything is allowed.
#[derive(Clone, Default)]
pub struct Access {
    pub token: Option<Arc<Token>>,
    /// The reads that are still to be written to the audit log.
    pub(crate) unlogged: Arc<Mutex<Vec<Audited>>>,
}

impl Access {
    pub fn name(&self) -> Option<&str> {
        self.token.as_ref().map(|token| token.name.as_str())
    }

    fn patterns(token: &Token, scope: Scope) -> impl Iterator<Item = &TablePattern> {
        let own = match scope {
            Scope::Read => &token.read[..],
            Scope::Write => &token.write,
            Scope::Admin => &[],
        };
        own.iter().chain(&token.admin)
    }

    pub fn may(&self, scope: Scope, table: &str) -> bool {
        self.token.as_ref().is_none_or(|token| Self::patterns(token, scope).any(|pattern| pattern.matches(table)))
    }

    /// Whether it has the scope on every table, with no mask and no row filter.
    pub fn may_all(&self, scope: Scope) -> bool {
        self.token.as_ref().is_none_or(|token| {
            token.mask.is_empty()
                && token.rows.is_empty()
                && Self::patterns(token, scope).any(|pattern| pattern.as_str() == "*")
        })
    }

    /// Each masked column, and whether its rule names this very table.
    pub fn masks<'a>(&'a self, table: &'a str) -> impl Iterator<Item = (&'a str, Mask, bool)> {
        let rules = self.token.iter().flat_map(|token| &token.mask).filter(move |(pattern, _)| pattern.matches(table));
        rules.flat_map(move |(pattern, columns)| {
            columns.iter().map(move |(name, mask)| (name.as_str(), *mask, pattern.as_str() == table))
        })
    }

    /// The conditions that a table's rows must all meet.
    pub fn row_filters<'a>(&'a self, table: &'a str) -> impl Iterator<Item = &'a str> {
        self.token
            .iter()
            .flat_map(|token| &token.rows)
            .filter(move |(pattern, _)| pattern.matches(table))
            .map(|(_, sql)| sql.as_str())
    }

    pub fn sees_whole(&self, table: &str) -> bool {
        self.masks(table).next().is_none() && self.row_filters(table).next().is_none()
    }

    /// Notes a read, if there is a token to name.
    pub fn audit(&self, read: impl FnOnce(String) -> Audited) {
        self.put_back(self.name().map(|name| read(name.into())));
    }

    pub fn put_back(&self, reads: impl IntoIterator<Item = Audited>) {
        self.unlogged.lock().extend(reads);
    }

    pub fn take_unlogged(&self) -> Vec<Audited> {
        std::mem::take(&mut self.unlogged.lock())
    }
}
