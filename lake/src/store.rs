//! Blocking access to an object store, so that everything above it is plain code on plain threads.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ListResult, ObjectStore, ObjectStoreExt, ObjectStoreScheme, PutMode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::runtime::Runtime;
use url::Url;

use crate::disk::{SyncedDisk, create_folder_synced};
use crate::parallel::joined;
use crate::{Error, Result, SourceTime};

const CONCURRENT_REQUESTS: usize = 32;
const CREATE_ATTEMPTS: u32 = 4;

/// Network I/O has threads of its own, so that CPU work never delays it.
static IO: LazyLock<Runtime> = LazyLock::new(|| {
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(crate::parallel::cores().min(8))
        .thread_name("store")
        .enable_all()
        .build()
        .expect("the I/O threads start")
});

#[derive(Clone, Copy)]
enum Kind {
    Get,
    Put,
    List,
    Delete,
}

static REQUESTS: [AtomicU64; 4] = [const { AtomicU64::new(0) }; 4];

fn count(kind: Kind) {
    REQUESTS[kind as usize].fetch_add(1, Ordering::Relaxed);
}

/// How many requests of each kind this process has made. Ranges that are asked for together count once.
pub fn request_counts() -> impl Iterator<Item = (&'static str, u64)> {
    ["get", "put", "list", "delete"].into_iter().zip(REQUESTS.iter().map(|count| count.load(Ordering::Relaxed)))
}

/// Bytes that are on their way.
pub(crate) struct Fetching(tokio::task::JoinHandle<Result<Vec<Bytes>>>);

impl Fetching {
    pub fn wait(self) -> Result<Vec<Bytes>> {
        wait(self.0).map_err(|error| Error::Failed(error.to_string()))?
    }
}

fn wait<T>(work: impl Future<Output = T>) -> T {
    IO.block_on(work)
}

#[derive(Clone, Debug)]
pub struct Store {
    objects: Arc<dyn ObjectStore>,
    on_disk: bool,
}

impl Store {
    pub fn new(objects: Arc<dyn ObjectStore>) -> Self {
        Self { objects, on_disk: false }
    }

    /// Opens a folder or a cloud URL. `None` is a folder that is missing and was not to be made.
    pub fn open(location: &str, create: bool) -> Result<Option<Self>> {
        let unusable = |reason: &dyn std::fmt::Display| Error::Usage(format!("cannot use \"{location}\": {reason}"));
        let folder = if location.contains("://") {
            let url = Url::parse(location).map_err(|error| unusable(&error))?;
            let unknown = || unusable(&"give a path, or an s3://, gs:// or az:// URL");
            let (scheme, prefix) = ObjectStoreScheme::parse(&url).map_err(|_| unknown())?;
            let cloud = |bucket: Box<dyn ObjectStore>| Ok(Some(Self::new(Arc::new(PrefixStore::new(bucket, prefix)))));
            match scheme {
                ObjectStoreScheme::AmazonS3 => {
                    return cloud(Box::new(AmazonS3Builder::from_env().with_url(url).build()?));
                }
                ObjectStoreScheme::GoogleCloudStorage => {
                    return cloud(Box::new(GoogleCloudStorageBuilder::from_env().with_url(url).build()?));
                }
                ObjectStoreScheme::MicrosoftAzure => {
                    return cloud(Box::new(MicrosoftAzureBuilder::from_env().with_url(url).build()?));
                }
                ObjectStoreScheme::Local => url.to_file_path().map_err(|()| unknown())?,
                _ => return Err(unknown()),
            }
        } else {
            std::path::absolute(location).map_err(|error| unusable(&error))?
        };
        if create {
            create_folder_synced(&folder).map_err(|error| unusable(&error))?;
        } else if !folder.is_dir() {
            return Ok(None);
        }
        Ok(Some(Self {
            objects: Arc::new(SyncedDisk(LocalFileSystem::new_with_prefix(folder)?.with_automatic_cleanup(true))),
            on_disk: true,
        }))
    }

    /// Opens a folder or a cloud URL to write to.
    pub fn make(location: &str) -> Result<Self> {
        Self::open(location, true)?.ok_or_else(|| Error::Failed(format!("cannot make {location}")))
    }

    /// The store as seen from inside a folder.
    pub fn folder(&self, path: &str) -> Result<Self> {
        Ok(Self {
            objects: Arc::new(PrefixStore::new(self.objects.clone(), Path::parse(path)?)),
            on_disk: self.on_disk,
        })
    }

    /// Runs `work` on each item. It mostly waits for the store, so for one that is far away it gets many threads.
    pub fn each<I: Send, T: Send>(&self, items: Vec<I>, work: impl Fn(I) -> Result<T> + Sync) -> Result<Vec<T>> {
        let threads = if self.on_disk {
            (items.len() / 16).min(crate::parallel::cores())
        } else {
            items.len().min(CONCURRENT_REQUESTS)
        };
        if threads <= 1 {
            return items.into_iter().map(work).collect();
        }
        let (share, mut items) = (items.len().div_ceil(threads), items.into_iter());
        std::thread::scope(|scope| {
            let start = |own: Vec<I>| scope.spawn(|| own.into_iter().map(&work).collect::<Result<Vec<_>>>());
            let threads: Vec<_> = (0..threads).map(|_| start(items.by_ref().take(share).collect())).collect();
            let results = threads.into_iter().map(joined);
            Ok(results.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
        })
    }

    /// Two pieces of work that wait for the store, side by side if it is far away.
    pub fn both<A: Send, B>(
        &self,
        first: impl FnOnce() -> Result<A> + Send,
        second: impl FnOnce() -> Result<B>,
    ) -> Result<(A, B)> {
        if self.on_disk {
            return Ok((first()?, second()?));
        }
        std::thread::scope(|scope| {
            let (first, second) = (scope.spawn(first), second());
            Ok((joined(first)?, second?))
        })
    }

    /// Starts fetching ranges that will be wanted soon, if the store is far away.
    pub(crate) fn fetch_ahead(&self, path: &str, ranges: impl FnOnce() -> Vec<Range<u64>>) -> Option<Fetching> {
        let (objects, path, ranges) =
            (self.objects.clone(), Path::parse(path).ok().filter(|_| !self.on_disk)?, ranges());
        count(Kind::Get);
        Some(Fetching(IO.spawn(async move { Ok(objects.get_ranges(&path, &ranges).await?) })))
    }

    /// Commits and leases rest on put-if-absent. `path` must hold `content` already.
    pub(crate) fn require_put_if_absent(&self, path: &str, content: Bytes) -> Result<()> {
        if self.on_disk {
            return Ok(());
        }
        count(Kind::Put);
        match wait(self.objects.put_opts(&Path::parse(path)?, content.into(), PutMode::Create.into())) {
            Err(object_store::Error::AlreadyExists { .. } | object_store::Error::Precondition { .. }) => Ok(()),
            Ok(_) => Err(Error::Failed("the store does not honour put-if-absent (If-None-Match), so two writers could lose each other's commits".into())),
            Err(error) => Err(Error::Failed(format!("the store does not take a put-if-absent: {error}"))),
        }
    }

    /// Every object under `folder`, at any depth, with when it was written, in the order of their paths.
    pub fn list_all(&self, folder: &str) -> Result<Vec<(String, SourceTime)>> {
        count(Kind::List);
        let described = |object: object_store::ObjectMeta| {
            (object.location.to_string(), SourceTime(object.last_modified.timestamp_micros()))
        };
        let mut objects: Vec<_> =
            self.read(self.objects.list(Some(&Path::parse(folder)?)).map_ok(described).try_collect())?;
        objects.sort();
        Ok(objects)
    }

    /// Outside a runtime the disk is read on the calling thread, which saves a hand-over.
    fn read<T>(&self, work: impl Future<Output = T>) -> T {
        if self.on_disk { futures::executor::block_on(work) } else { wait(work) }
    }

    async fn fetch(&self, path: &str) -> Result<Option<Bytes>> {
        count(Kind::Get);
        match self.objects.get(&Path::parse(path)?).await {
            Ok(object) => Ok(Some(object.bytes().await?)),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    pub fn get(&self, path: &str) -> Result<Option<Bytes>> {
        self.read(self.fetch(path))
    }

    pub fn get_json<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>> {
        Ok(self.get(path)?.map(|bytes| serde_json::from_slice(&bytes)).transpose()?)
    }

    pub fn put_json(&self, path: &str, value: &impl Serialize) -> Result<()> {
        self.put(path, serde_json::to_vec(value)?.into())
    }

    pub fn get_all(&self, paths: &[String]) -> Result<Vec<Option<Bytes>>> {
        self.read(stream::iter(paths).map(|path| self.fetch(path)).buffered(CONCURRENT_REQUESTS).try_collect())
    }

    pub fn get_ranges(&self, path: &str, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        count(Kind::Get);
        Ok(self.read(self.objects.get_ranges(&Path::parse(path)?, ranges))?)
    }

    pub fn put(&self, path: &str, content: Bytes) -> Result<()> {
        count(Kind::Put);
        wait(self.objects.put(&Path::parse(path)?, content.into()))?;
        Ok(())
    }

    /// Writes an object unless it exists, and says whether it holds `content`, which must be unique
    /// to the caller. A lost reply looks like a refusal or a failure, so the object is read back.
    pub fn create(&self, path: &str, content: Bytes) -> Result<bool> {
        let location = Path::parse(path)?;
        let mut attempt = 1;
        loop {
            count(Kind::Put);
            let Err(error) = wait(self.objects.put_opts(&location, content.clone().into(), PutMode::Create.into()))
            else {
                return Ok(true);
            };
            match self.get(path)? {
                Some(stored) => return Ok(stored == content),
                None if !self.on_disk && matches!(error, object_store::Error::NotFound { .. }) => {
                    return Err(Error::Failed("the bucket does not exist".into()));
                }
                None if attempt == CREATE_ATTEMPTS => return Err(error.into()),
                None => std::thread::sleep(Duration::from_millis(20) * attempt),
            }
            attempt += 1;
        }
    }

    /// Within the store: no byte passes through this machine.
    pub fn rename(&self, from: &str, to: &str) -> Result<()> {
        count(Kind::Put);
        count(Kind::Delete);
        Ok(wait(self.objects.rename(&Path::parse(from)?, &Path::parse(to)?))?)
    }

    pub fn delete(&self, path: &str) -> Result<()> {
        count(Kind::Delete);
        match wait(self.objects.delete(&Path::parse(path)?)) {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Deletes the objects directly in this folder.
    pub fn clear(&self) -> Result<()> {
        self.list_files("")?.iter().try_for_each(|name| self.delete(name))
    }

    fn names(&self, folder: &str, pick: impl FnOnce(ListResult) -> Vec<Path>) -> Result<Vec<String>> {
        count(Kind::List);
        let listing = self.read(self.objects.list_with_delimiter(Some(&Path::parse(folder)?)))?;
        let mut names: Vec<_> = pick(listing).iter().filter_map(Path::filename).map(String::from).collect();
        names.sort();
        Ok(names)
    }

    /// The sorted names of the objects directly in `folder`.
    pub fn list_files(&self, folder: &str) -> Result<Vec<String>> {
        self.names(folder, |listing| listing.objects.into_iter().map(|object| object.location).collect())
    }

    pub fn list_folders(&self, folder: &str) -> Result<Vec<String>> {
        self.names(folder, |listing| listing.common_prefixes)
    }
}
