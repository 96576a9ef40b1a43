//! What a message says of its table: where it comes from, its columns and its key.

use std::collections::HashSet;
use std::sync::Arc;

use lakewind_config::Mask;
use lakewind_lake::Origin;
use lakewind_lake::schema::Keying;

use super::Reason;
use super::value::Value;
use super::wire::Wire;
use crate::Settings;

pub const MAX_COLUMNS: usize = 4096;
const MAX_KNOWN_LAYOUTS: usize = 16_384;

/// What a message says of its table's key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Key {
    Unknown,
    None,
    AppendOnly,
    Columns(Vec<String>),
}

impl Key {
    /// From a list that the producer may be set to leave out.
    pub fn if_listed(names: Value) -> Result<Self, Reason> {
        if names == Value::Absent { Ok(Self::Unknown) } else { Self::listed(names) }
    }

    /// From a JSON list of names, which is empty or null for a table with none.
    pub fn listed(names: Value) -> Result<Self, Reason> {
        let names: Vec<_> = names.elements_or_none()?.into_iter().map(Value::to_text).collect::<Result<_, _>>()?;
        Ok(if names.is_empty() { Self::None } else { Self::Columns(names) })
    }
}

/// What it means that a row lacks one of the table's columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Omitted {
    Dropped,
    Null,
    /// In an update; in an insert it is null.
    Unchanged,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    /// For a shard, only the name of the table that it is merged into.
    pub origin: Origin,
    /// Whose log and clock the changes come from.
    pub producer: Arc<str>,
    pub source_table: Arc<str>,
    pub is_shard: bool,
    pub is_left_out: bool,
    pub columns: Vec<(String, Wire)>,
    /// Indexes into `columns`. If there are none, `keying` says why.
    pub key: Vec<usize>,
    pub keying: Keying,
    /// Whether an operator chose the key, rather than the source.
    pub key_is_chosen: bool,
    pub omitted: Omitted,
    /// Beside `columns`, or empty if none is masked.
    pub masks: Vec<Option<Mask>>,
    pub positions: ColumnPositions,
}

/// Finds a layout's columns by name. It follows from them, so it takes no part in comparisons.
#[derive(Clone, Debug, Default)]
pub struct ColumnPositions(pub hashbrown::HashMap<String, usize>);

impl PartialEq for ColumnPositions {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for ColumnPositions {}

impl std::hash::Hash for ColumnPositions {
    fn hash<H: std::hash::Hasher>(&self, _: &mut H) {}
}

impl Layout {
    pub fn key_names(&self) -> Vec<String> {
        self.key.iter().map(|&index| self.columns[index].0.clone()).collect()
    }

    pub fn position(&self, column: &str) -> Option<usize> {
        self.positions.0.get(column).copied()
    }
}

/// Applies the settings to what messages say. Equal layouts share one allocation.
pub struct Layouts {
    pub settings: Arc<Settings>,
    known: hashbrown::HashSet<Arc<Layout>>,
}

impl Layouts {
    pub fn new(settings: Arc<Settings>) -> Self {
        Self { settings, known: Default::default() }
    }

    /// Whether the operator has named a key, and it is among `columns`.
    pub fn has_key_among(&self, columns: &[(String, Wire)]) -> bool {
        let key = &self.settings.key;
        !key.is_empty() && key.iter().all(|name| columns.iter().any(|(column, _)| column == name))
    }

    pub fn without_columns(layout: &Layout) -> Arc<Layout> {
        Arc::new(Layout {
            columns: Vec::new(),
            key: Vec::new(),
            masks: Vec::new(),
            positions: ColumnPositions::default(),
            omitted: Omitted::Null,
            ..layout.clone()
        })
    }

    /// For a message about a table that holds no row.
    pub fn bare(&mut self, origin: Origin) -> Result<Arc<Layout>, Reason> {
        self.layout(origin, Vec::new(), &Key::Unknown, Omitted::Null)
    }

    pub fn layout(
        &mut self,
        mut origin: Origin,
        mut columns: Vec<(String, Wire)>,
        key: &Key,
        omitted: Omitted,
    ) -> Result<Arc<Layout>, Reason> {
        let (rules, [own_name, ..]) = (&self.settings.rules, origin.names());
        let merged_into = rules.merged_into(&own_name);
        let name = match (&self.settings.table, merged_into) {
            (Some(name), _) => name.as_str(),
            (None, _) if origin.table.is_empty() => {
                return Err("the message names no table: give one with --table".into());
            }
            (None, merged_into) => merged_into.unwrap_or(&own_name),
        };
        if columns.len() > MAX_COLUMNS {
            return Err(format!("the row has {} columns; the limit is {MAX_COLUMNS}", columns.len()));
        }
        let mut names = HashSet::new();
        if let Some((twice, _)) = columns.iter().find(|(name, _)| !names.insert(name)) {
            return Err(format!("the row has two columns named {twice:?}"));
        }
        for (column, wire) in &mut columns {
            if let Some(declared) =
                rules.declared_type(name, column).filter(|_| matches!(wire, Wire::Untyped | Wire::Text | Wire::Int64))
            {
                *wire = Wire::declared(declared, &self.settings);
            }
        }
        let positions = ColumnPositions(columns.iter().map(|(name, _)| name.clone()).zip(0..).collect());
        let sent = if let Key::Columns(names) = key { &names[..] } else { &[] };
        let chosen = rules.key(name).or(sent.is_empty().then_some(&self.settings.key));
        let keying = match key {
            Key::None => Keying::None,
            Key::AppendOnly => Keying::AppendOnly,
            Key::Unknown | Key::Columns(_) => Keying::Unknown,
        };
        let masks =
            rules.has_masks(Some(name)).then(|| columns.iter().map(|(column, _)| rules.mask(name, column)).collect());
        let masks: Vec<_> = masks.unwrap_or_default();
        let key: Vec<usize> = chosen
            .unwrap_or(sent)
            .iter()
            .map(|name| positions.0.get(name).copied())
            .collect::<Option<_>>()
            .unwrap_or_default();
        for &index in &key {
            masks.get(index).copied().flatten().map_or(Ok(()), |mask| mask.allow_on_key(&columns[index].0))?;
        }
        let mut producer = origin.producer.as_str().into();
        if let Some(merged) = merged_into {
            // Shards may be on different servers, and where messages don't name theirs, the database stands for it.
            producer = if origin.producer.is_empty() {
                format!("{}{}", origin.database, origin.schema).into()
            } else {
                producer
            };
            origin = Origin { table: merged.into(), ..Origin::default() };
        }
        let is_left_out = !self.settings.decoding.takes(&own_name);
        let layout = Layout {
            origin,
            producer,
            source_table: own_name.as_str().into(),
            is_shard: merged_into.is_some(),
            is_left_out,
            columns,
            key,
            keying,
            key_is_chosen: chosen.is_some(),
            omitted,
            masks,
            positions,
        };
        if self.known.len() > MAX_KNOWN_LAYOUTS {
            self.known.clear();
        }
        Ok(self.known.get_or_insert(Arc::new(layout)).clone())
    }
}
