//! Rules that match nothing.

use lakewind_config::{Config, TablePattern};
use lakewind_lake::Table;

/// The masks and row filters that match nothing, and so are likely misspelt. A mask at ingest may precede its table.
pub fn idle_rules(tables: &[Table], config: &Config) -> Vec<String> {
    let matching = |pattern: &TablePattern| -> Vec<_> {
        tables.iter().filter(|table| pattern.matches(table.name().as_str())).collect()
    };
    let has = |table: &Table, column: &str| {
        let stored = table.schema().stored.iter().map(|stored| &stored.column.name);
        stored.chain(&table.schema().masking.seen).any(|name| name.to_lowercase() == column.to_lowercase())
    };
    let problem = |pattern: &TablePattern, column: Option<&str>| match (matching(pattern), column) {
        (found, _) if found.is_empty() => Some(format!("there is no table {}", pattern.as_str())),
        (found, Some(column)) if !found.iter().any(|table| has(table, column)) => {
            Some(format!("{} has no column {column:?}", pattern.as_str()))
        }
        _ => None,
    };
    let of_tokens = config.tokens.iter().filter(|_| !tables.is_empty()).flat_map(|token| {
        let problems = token.rules().filter_map(|(pattern, column)| problem(pattern, column));
        problems.map(|problem| format!("a rule of the token \"{}\" hides nothing: {problem}", token.name))
    });
    let at_ingest = config.tables.masked().filter(|(pattern, _)| !matching(pattern).is_empty());
    let at_ingest = at_ingest.filter_map(|(pattern, column)| problem(pattern, Some(column)));
    of_tokens.chain(at_ingest.map(|problem| format!("a mask at ingest hides nothing: {problem}"))).collect()
}
