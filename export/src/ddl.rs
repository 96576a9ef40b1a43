//! Table definitions under which other engines read an export.

use std::str::FromStr;

use lakewind_config::{Config, ExportFormat, Scope};
use lakewind_lake::{ColumnType, Error, Result, SourceTime, Table};
use lakewind_snapshot::access::Masks;

use crate::parts::portable;
use crate::publish::dated_partition;

const EXAMPLE_LOCATION: &str = "s3://BUCKET/{table}/dt={day}";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Hive,
    Spark,
    Trino,
}

impl FromStr for Dialect {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.to_lowercase().as_str() {
            "hive" => Ok(Self::Hive),
            "spark" => Ok(Self::Spark),
            "trino" => Ok(Self::Trino),
            _ => Err(Error::Usage(format!("{text:?} is not hive, spark or trino"))),
        }
    }
}

impl Dialect {
    fn name(self, name: &str) -> String {
        let quote = if self == Self::Trino { "\"" } else { "`" };
        format!("{quote}{}{quote}", name.replace(quote, &quote.repeat(2)))
    }

    fn text(self, text: &str) -> String {
        match self {
            Self::Trino => format!("'{}'", text.replace('\'', "''")),
            Self::Hive | Self::Spark => format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'")),
        }
    }

    fn kind(self, kind: &ColumnType) -> String {
        match (kind, self) {
            (ColumnType::List(element), Self::Trino) => format!("ARRAY({})", self.kind(element)),
            (ColumnType::List(element), _) => format!("ARRAY<{}>", self.kind(element)),
            (ColumnType::Text, Self::Trino) => "VARCHAR".into(),
            (ColumnType::Text, _) => "STRING".into(),
            (ColumnType::Binary, Self::Trino) => "VARBINARY".into(),
            (ColumnType::Float32, Self::Trino) => "REAL".into(),
            (ColumnType::Timestamp, Self::Spark) => "TIMESTAMP_NTZ".into(),
            (ColumnType::Timestamp | ColumnType::TimestampTz, _) => "TIMESTAMP".into(),
            (other, _) => other.to_string().to_uppercase(),
        }
    }

    /// For Parquet exports to `to`, or else where a schedule puts them. The last folder may be a partition such as `dt={day}`.
    pub fn definition(self, table: &Table, to: Option<&str>, config: &Config) -> Result<String> {
        let mut scheduled = config
            .exports
            .iter()
            .filter(|export| export.format == ExportFormat::Parquet && config.access.may_all(Scope::Read));
        let scheduled = scheduled.find(|export| export.tables.matches(table.name().as_str()));
        let template = to.or(scheduled.map(|export| export.to.as_str())).unwrap_or(EXAMPLE_LOCATION);
        let location = template.replace("{table}", &table.name().folder());
        let split = dated_partition(&location);
        let (root, partition) = split.map_or((location.as_str(), None), |(root, partition)| (root, Some(partition)));
        let parts = table.name().as_str().rsplitn(2, '.').map(|part| self.name(part)).collect::<Vec<_>>();
        let name = parts.into_iter().rev().collect::<Vec<_>>().join(".");
        let columns = Masks::of(table, config)?.seen(&table.schema().columns_at(SourceTime::MAX));
        let mut lines: Vec<_> = columns
            .iter()
            .map(|column| format!("  {} {}", self.name(&column.name), self.kind(&portable(&column.kind))))
            .collect();
        let partition_column =
            partition.map(|partition| format!("{} {}", self.name(partition), self.kind(&ColumnType::Text)));
        lines.extend(partition_column.iter().filter(|_| self != Self::Hive).map(|column| format!("  {column}")));
        let (columns, root) = (lines.join(",\n"), self.text(root));
        let clause = |text: Option<String>| text.unwrap_or_default();
        Ok(match self {
            Self::Hive => {
                let by = clause(partition_column.map(|column| format!("PARTITIONED BY ({column})\n")));
                format!(
                    "CREATE EXTERNAL TABLE IF NOT EXISTS {name} (\n{columns}\n)\n{by}STORED AS PARQUET\nLOCATION {root};"
                )
            }
            Self::Spark => {
                let by = clause(partition.map(|column| format!("PARTITIONED BY ({})\n", self.name(column))));
                format!("CREATE TABLE IF NOT EXISTS {name} (\n{columns}\n)\nUSING PARQUET\n{by}LOCATION {root};")
            }
            Self::Trino => {
                let by = clause(partition.map(|column| format!(", partitioned_by = ARRAY[{}]", self.text(column))));
                format!(
                    "CREATE TABLE IF NOT EXISTS {name} (\n{columns}\n)\nWITH (format = 'PARQUET', external_location = {root}{by});"
                )
            }
        })
    }
}
