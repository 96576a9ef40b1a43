//! Small JSON documents that are kept in the lake by name.

use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::name::escape;
use crate::{Result, Store};

pub trait Record: Serialize + DeserializeOwned {
    const FOLDER: &str;
}

pub struct Records<T>(Store, PhantomData<T>);

fn path(name: &str) -> String {
    format!("{}.json", escape(name))
}

impl<T: Record> Records<T> {
    pub(crate) fn new(folder: Store) -> Self {
        Self(folder, PhantomData)
    }

    /// The records in a folder of their own.
    pub fn within(&self, name: &str) -> Result<Self> {
        self.0.folder(&escape(name)).map(Self::new)
    }

    pub fn get(&self, name: &str) -> Result<Option<T>> {
        self.0.get_json(&path(name))
    }

    pub fn put(&self, name: &str, record: &T) -> Result<()> {
        self.0.put_json(&path(name), record)
    }

    pub fn delete(&self, name: &str) -> Result<()> {
        self.0.delete(&path(name))
    }

    /// In the order of their names.
    pub fn all(&self) -> Result<Vec<T>> {
        let stored = self.0.get_all(&self.0.list_files("")?)?;
        stored.iter().flatten().map(|bytes| Ok(serde_json::from_slice(bytes)?)).collect()
    }
}
