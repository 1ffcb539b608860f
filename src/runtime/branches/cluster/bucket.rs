//! The object store. A key is written once and never changed, and each call outlasts an outage.

use std::fs::File;
use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::{StreamExt, TryStreamExt};
use object_store::local::LocalFileSystem;
use object_store::path::Path as Key;
use object_store::{Error, ObjectStore, ObjectStoreExt, PutMode, PutPayload, RetryConfig};
use reqwest::Url;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;

use crate::support::clock::{self, Instant};
use crate::support::digest::sha256;
use crate::support::process::Environment;
use crate::support::text::{elapsed, start_of};

const CHUNK_BYTES: u64 = 4 << 20;
/// No record comes near this, so a larger object is not one of ours.
const LARGEST_OBJECT: u64 = 256 << 20;
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const TOLD_AFTER: Duration = Duration::from_secs(3);
const ERROR_BYTES: usize = 600;

/// A folder of the store.
#[derive(Clone)]
pub struct Bucket {
    shared: Arc<Shared>,
    prefix: Key,
}

struct Shared {
    objects: Box<dyn ObjectStore>,
    url: String,
    patience: Duration,
    tell: Box<dyn Fn(String) + Send + Sync>,
    is_away: AtomicBool,
    traffic: Traffic,
}

#[derive(Default)]
pub struct Traffic {
    pub reads: AtomicU64,
    pub writes: AtomicU64,
    pub bytes_read: AtomicU64,
    pub bytes_written: AtomicU64,
}

/// A parcel in the store: its first bytes, and the hashes under which the rest lie.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Stored {
    /// In Base64. Most changes fit here, and so cost no request of their own.
    head: String,
    chunks: Vec<String>,
}

impl Stored {
    pub const HEAD_BYTES: u64 = 128 << 10;

    /// Equal for equal contents.
    pub fn digest(&self) -> String {
        sha256(self.head.clone() + &self.chunks.concat())
    }
}

impl Bucket {
    /// A call fails once the store has been away for `patience`.
    pub fn open(url: &str, env: &Environment, patience: Duration) -> Result<Self> {
        Self::open_telling(url, env, patience, |_| {})
    }

    /// `tell` hears when an outage begins and ends.
    pub fn open_telling(
        url: &str,
        env: &Environment,
        patience: Duration,
        tell: impl Fn(String) + Send + Sync + 'static,
    ) -> Result<Self> {
        let (objects, prefix) =
            connect(url, env).with_context(|| format!("Cannot use the store {url}"))?;
        let (url, tell, (is_away, traffic)) = (url.into(), Box::new(tell), Default::default());
        Ok(Self {
            shared: Arc::new(Shared { objects, url, patience, tell, is_away, traffic }),
            prefix,
        })
    }

    pub fn url(&self) -> &str {
        &self.shared.url
    }

    pub fn traffic(&self) -> &Traffic {
        &self.shared.traffic
    }

    pub fn is_away(&self) -> bool {
        self.shared.is_away.load(Ordering::Relaxed)
    }

    pub fn below(&self, name: &str) -> Self {
        Self { shared: self.shared.clone(), prefix: self.key(name) }
    }

    /// Refuses a store that would let two workers go on with one branch.
    pub async fn check(&self) -> Result<()> {
        let name = format!("check-{}", uuid::Uuid::new_v4());
        self.create(&name, "first".into()).await?;
        let was_replaced = self.create(&name, "second".into()).await?;
        self.delete(&name).await?;
        ensure!(
            !was_replaced,
            "The store {} ignores conditional writes (If-None-Match), so it could not keep a worker that was replaced from going on",
            self.url()
        );
        Ok(())
    }

    pub async fn get(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let (key, traffic) = (&self.key(name), self.traffic());
        let get = || async move {
            traffic.reads.fetch_add(1, Ordering::Relaxed);
            match self.shared.objects.get(key).await {
                Err(Error::NotFound { .. }) => Ok(Ok(None)),
                Ok(found) if found.meta.size > LARGEST_OBJECT => Ok(Err(found.meta.size)),
                found => Ok(Ok(Some(Vec::from(found?.bytes().await?)))),
            }
        };
        match self.patiently(get).await? {
            Err(size) => bail!("{key} in the store has {size} bytes, which no record has"),
            Ok(bytes) => {
                let size = bytes.as_ref().map_or(0, Vec::len);
                traffic.bytes_read.fetch_add(size as u64, Ordering::Relaxed);
                Ok(bytes)
            }
        }
    }

    pub async fn has(&self, name: &str) -> Result<bool> {
        let key = &self.key(name);
        let head = || async move {
            self.traffic().reads.fetch_add(1, Ordering::Relaxed);
            match self.shared.objects.head(key).await {
                Err(Error::NotFound { .. }) => Ok(false),
                found => found.map(|_| true),
            }
        };
        self.patiently(head).await
    }

    /// Returns false if the key holds something else.
    pub async fn create(&self, name: &str, bytes: Vec<u8>) -> Result<bool> {
        let (key, traffic, payload) = (&self.key(name), self.traffic(), &PutPayload::from(bytes));
        let put = || async move {
            traffic.writes.fetch_add(1, Ordering::Relaxed);
            traffic.bytes_written.fetch_add(payload.content_length() as u64, Ordering::Relaxed);
            match self.shared.objects.put_opts(key, payload.clone(), PutMode::Create.into()).await {
                // An earlier try may have got through, and lost only its answer.
                Err(Error::AlreadyExists { .. } | Error::Precondition { .. }) => {
                    let there = self.shared.objects.get(key).await?.bytes().await?;
                    Ok(there.iter().eq(payload.iter().flatten()))
                }
                written => written.map(|_| true),
            }
        };
        self.patiently(put).await
    }

    pub async fn delete(&self, name: &str) -> Result<()> {
        let key = &self.key(name);
        let delete = || async move {
            match self.shared.objects.delete(key).await {
                Err(Error::NotFound { .. }) => Ok(()),
                deleted => deleted,
            }
        };
        self.patiently(delete).await
    }

    pub async fn delete_all(&self) -> Result<()> {
        let objects = &self.shared.objects;
        let delete = || {
            let keys = objects.list(Some(&self.prefix)).map_ok(|found| found.location).boxed();
            objects.delete_stream(keys).try_for_each(|_| async { Ok(()) })
        };
        self.patiently(delete).await
    }

    /// Stores all of `parcel` but its first `head_bytes`. It blocks.
    pub fn upload(&self, parcel: &mut impl Read, head_bytes: u64) -> Result<Stored> {
        let mut next = |most| {
            let mut bytes = Vec::new();
            parcel.take(most).read_to_end(&mut bytes).map(|_| bytes)
        };
        let (head, mut chunks) = (BASE64_STANDARD.encode(next(head_bytes)?), Vec::new());
        let folder = self.below("chunks");
        loop {
            let bytes = next(CHUNK_BYTES)?;
            if bytes.is_empty() {
                return Ok(Stored { head, chunks });
            }
            let hash = sha256(&bytes);
            Handle::current().block_on(async {
                let is_stored = folder.has(&hash).await? || folder.create(&hash, bytes).await?;
                ensure!(is_stored, "The chunk {hash} in the store is damaged");
                Ok(())
            })?;
            chunks.push(hash);
        }
    }

    /// Fetches each chunk when it is reached, and checks it against its hash. Reading it blocks.
    pub fn download(&self, parcel: &Stored) -> io::Result<impl Read + use<>> {
        let head = BASE64_STANDARD.decode(&parcel.head).map_err(io::Error::other)?;
        let chunks = parcel.chunks.clone().into_iter();
        Ok(Download { folder: self.below("chunks"), chunks, current: io::Cursor::new(head) })
    }

    /// As `download`, into a new file.
    pub fn save(&self, parcel: &Stored, path: &std::path::Path) -> io::Result<File> {
        let mut file = File::create(path)?;
        io::copy(&mut self.download(parcel)?, &mut file).map(|_| file)
    }

    fn key(&self, name: &str) -> Key {
        self.prefix.parts().chain([name.into()]).collect()
    }

    async fn patiently<T, F: Future<Output = Result<T, Error>>>(
        &self,
        call: impl Fn() -> F,
    ) -> Result<T> {
        let Shared { url, patience, tell, is_away, .. } = &*self.shared;
        let (began, mut pause) = (Instant::now(), Duration::from_millis(100));
        loop {
            let error = match call().await {
                Ok(result) => {
                    if is_away.swap(false, Ordering::Relaxed) {
                        tell(format!("The store {url} answers again."));
                    }
                    return Ok(result);
                }
                Err(error) => error,
            };
            let is_refusal = matches!(
                error,
                Error::PermissionDenied { .. }
                    | Error::Unauthenticated { .. }
                    | Error::NotImplemented { .. }
                    | Error::NotSupported { .. }
            );
            let error = start_of(&error.to_string(), ERROR_BYTES);
            ensure!(
                !is_refusal && began.elapsed() < *patience,
                "Cannot use the store {url}: {error}"
            );
            if began.elapsed() > TOLD_AFTER && !is_away.swap(true, Ordering::Relaxed) {
                let limit = elapsed(patience.as_secs_f64());
                tell(format!("The store {url} is away. Waiting for up to {limit}: {error}"));
            }
            clock::sleep(pause.mul_f64(0.5 + fastrand::f64())).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }
}

fn connect(url: &str, env: &Environment) -> Result<(Box<dyn ObjectStore>, Key)> {
    let url = Url::parse(url)?;
    // `patiently` tries again, and says so.
    let retry = RetryConfig { max_retries: 0, ..RetryConfig::default() };
    let variables = env.iter().filter_map(|(name, value)| name.to_str().zip(value.to_str()));
    let variables: Vec<_> = variables.filter(|(_, value)| !value.is_empty()).collect();
    macro_rules! built {
        ($builder:ty, $prefix:literal) => {{
            let own = || variables.iter().filter(|(name, _)| name.starts_with($prefix));
            // Whoever writes such an address means it.
            let is_plain =
                own().any(|(name, url)| name.contains("ENDPOINT") && url.starts_with("http://"));
            let client = object_store::ClientOptions::new().with_allow_http(is_plain);
            let builder = <$builder>::new().with_url(url.as_str()).with_client_options(client);
            let keys =
                own().filter_map(|(name, value)| Some((name.to_lowercase().parse().ok()?, *value)));
            let builder = keys.fold(builder, |it, (key, value)| it.with_config(key, value));
            Box::new(builder.with_retry(retry).build()?)
        }};
    }
    let objects: Box<dyn ObjectStore> = match url.scheme() {
        "s3" => built!(object_store::aws::AmazonS3Builder, "AWS_"),
        "gs" => built!(object_store::gcp::GoogleCloudStorageBuilder, "GOOGLE_"),
        "az" => built!(object_store::azure::MicrosoftAzureBuilder, "AZURE_"),
        _ => {
            let folder = url.to_file_path().ok().filter(|it| it.is_dir());
            let folder =
                LocalFileSystem::new_with_prefix(folder.context("there is no such folder")?)?;
            return Ok((
                Box::new(folder.with_fsync(true).with_automatic_cleanup(true)),
                Key::default(),
            ));
        }
    };
    Ok((objects, Key::from_url_path(url.path())?))
}

struct Download {
    folder: Bucket,
    chunks: std::vec::IntoIter<String>,
    current: io::Cursor<Vec<u8>>,
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.position() == self.current.get_ref().len() as u64 {
            let Some(hash) = self.chunks.next() else { return Ok(0) };
            let bytes =
                Handle::current().block_on(self.folder.get(&hash)).map_err(io::Error::other)?;
            let bytes = bytes.filter(|bytes| sha256(bytes) == hash).ok_or_else(|| {
                io::Error::other(format!("the chunk {hash} in the store is missing or damaged"))
            })?;
            self.current = io::Cursor::new(bytes);
        }
        self.current.read(buffer)
    }
}
