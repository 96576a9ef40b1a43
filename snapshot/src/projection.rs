//! From the log's stored columns to a table's columns at one time.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch, Scalar, StringArray, new_null_array};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{and, cast, is_null, nullif};
use arrow::datatypes::{Schema, SchemaRef};
use lakewind_lake::columnar::{batch_of, coalesce};
use lakewind_lake::facts::OrderColumns;
use lakewind_lake::schema::{Column, StoredColumn, TableSchema};
use lakewind_lake::{Result, Seq, SourceTime};

struct Output {
    column: Column,
    /// One for each name and type that the column has had, with the places where it counts if not all do.
    sources: Vec<(StoredColumn, Option<Range<Seq>>)>,
    /// For the rows before this place.
    default: Option<(Seq, String)>,
}

pub struct Projection {
    outputs: Vec<Output>,
    schema: SchemaRef,
}

impl Projection {
    /// With `at`, the columns are as they were then, also in older rows. Without, each row is as it was sent.
    pub fn new(table: &TableSchema, columns: Vec<Column>, at: Option<SourceTime>) -> Self {
        let mut by_name: HashMap<_, Vec<_>> = HashMap::new();
        table.stored.iter().for_each(|stored| by_name.entry(&stored.column.name).or_default().push(stored));
        let fields: Vec<_> = columns.iter().map(Column::field).collect();
        let output = |column: Column| {
            let (names, default) = at
                .map(|at| table.lineage(&column.name, at))
                .map_or((vec![(column.name.clone(), None)], None), |lineage| (lineage.names, lineage.default));
            let sources = names.iter().flat_map(|(name, places)| {
                by_name.get(name).into_iter().flatten().map(|&stored| (stored.clone(), places.clone()))
            });
            Output { sources: sources.collect(), default, column }
        };
        Self { outputs: columns.into_iter().map(output).collect(), schema: Arc::new(Schema::new(fields)) }
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// The stored columns that are read, each once.
    pub fn sources(&self) -> Vec<StoredColumn> {
        let mut seen = std::collections::HashSet::new();
        let sources = self.outputs.iter().flat_map(|output| &output.sources);
        sources.filter(|(stored, _)| seen.insert(&stored.stored_as)).map(|(stored, _)| stored.clone()).collect()
    }

    /// Whether [`Self::apply`] needs the order columns too.
    pub fn needs_order(&self) -> bool {
        self.outputs
            .iter()
            .any(|output| output.default.is_some() || output.sources.iter().any(|(_, places)| places.is_some()))
    }

    pub fn apply(&self, stored: &RecordBatch) -> Result<RecordBatch> {
        let by_name: HashMap<_, _> =
            stored.schema_ref().fields().iter().map(|field| field.name()).zip(stored.columns()).collect();
        let outside = |places: &Range<Seq>| {
            OrderColumns::of(stored).map(|order| {
                (0..stored.num_rows()).map(|row| !places.contains(&order.seq(row))).collect::<BooleanArray>()
            })
        };
        let column = |output: &Output| {
            let mut merged: Option<ArrayRef> = None;
            for (source, places) in &output.sources {
                let Some(&array) = by_name.get(&source.stored_as) else { continue };
                let array = match places {
                    Some(places) => nullif(array, &outside(places)?)?,
                    None => array.clone(),
                };
                if array.null_count() < array.len() {
                    merged = Some(coalesce(merged, source.column.kind.present(&array, &output.column.kind)?)?);
                }
            }
            let values = merged.unwrap_or_else(|| new_null_array(&output.column.kind.arrow(), stored.num_rows()));
            let Some((added, default)) = &output.default else { return Ok(values) };
            let default = Scalar::new(cast(&StringArray::from(vec![default.as_str()]), values.data_type())?);
            Ok(zip(&and(&outside(&(*added..Seq::MAX))?, &is_null(&values)?)?, &default, &values)?)
        };
        let columns = self.outputs.iter().map(column).collect::<Result<_>>()?;
        batch_of(self.schema.clone(), columns, stored.num_rows())
    }
}
