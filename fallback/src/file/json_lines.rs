//! One JSON object a line. A member that is left out is a null.

use std::collections::HashMap;
use std::io::{BufRead, Read};

use lakewind_ingest::decode::value::Value;
use lakewind_lake::{Error, Result};

use super::MAX_COLUMNS;
use super::cells::{Cells, MAX_ROW_BYTES, Written};

/// Visits each object with its line's number.
fn for_each(mut input: impl BufRead, mut visit: impl FnMut(u64, Value) -> Result<Result<(), String>>) -> Result<()> {
    let mut line = Vec::new();
    for number in 1.. {
        line.clear();
        if input.by_ref().take(MAX_ROW_BYTES as u64).read_until(b'\n', &mut line)? == 0 {
            break;
        }
        let visited = match (line.trim_ascii(), Value::at(line.trim_ascii(), 0)) {
            ([], _) => Ok(()),
            (text @ [b'{', ..], Some((object, end))) if end == text.len() => visit(number, object)?,
            _ if line.len() == MAX_ROW_BYTES => Err(format!("it is longer than {} MiB", MAX_ROW_BYTES >> 20)),
            (text, _) => Err(match serde_json::from_slice::<serde_json::Value>(text) {
                Err(error) => format!("it is not one JSON object: {}", error.to_string().replace("line 1 ", "")),
                Ok(_) => "it is not a JSON object".into(),
            }),
        };
        visited.map_err(|reason| Error::Usage(format!("line {number}: {reason}")))?;
    }
    Ok(())
}

pub fn names(input: impl BufRead) -> Result<Vec<String>> {
    let (mut indexes, mut scratch) = (HashMap::<Vec<u8>, usize>::new(), Vec::new());
    let mut note = |object: Value| {
        for (name, _) in object.pairs()? {
            let name = name.text(&mut scratch)?;
            if !indexes.contains_key(name) {
                indexes.insert(name.into(), indexes.len());
            }
        }
        if indexes.len() > MAX_COLUMNS { Err(format!("there are over {MAX_COLUMNS} columns")) } else { Ok(()) }
    };
    for_each(input, |_, object| Ok(note(object)))?;
    let mut names: Vec<_> = indexes.into_iter().collect();
    names.sort_by_key(|(_, index)| *index);
    Ok(names.into_iter().map(|(name, _)| String::from_utf8_lossy(&name).into_owned()).collect())
}

pub fn read(input: impl BufRead, names: &[String], take: &mut dyn FnMut(Cells) -> Result<()>) -> Result<()> {
    let indexes: HashMap<_, _> = names.iter().map(String::as_bytes).zip(0..).collect();
    let (mut cells, mut scratch) = (Cells::new(names.len(), "line"), Vec::new());
    let mut add = |cells: &mut Cells, object: Value| {
        let mut values = vec![Value::Absent; names.len()];
        for (name, value) in object.pairs()? {
            let index: usize = *indexes.get(name.text(&mut scratch)?).ok_or("the file changed while it was read")?;
            if std::mem::replace(&mut values[index], value) != Value::Absent {
                return Err(format!("it has two members named {:?}", names[index]));
            }
        }
        for value in values {
            let written = match value {
                Value::Absent | Value::Null => Written::Null,
                Value::Number(_) | Value::True | Value::False => Written::Loosely,
                _ => Written::AsString,
            };
            cells.push(value.text(&mut scratch)?, written);
        }
        Ok(())
    };
    for_each(input, |number, object| {
        if let Err(reason) = add(&mut cells, object) {
            return Ok(Err(reason));
        }
        cells.end_row(number);
        cells.take_if_full().map(&mut *take).transpose().map(|_| Ok(()))
    })?;
    take(cells)
}
