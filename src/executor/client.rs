//! One server of the Remote Execution API: sending files, running an action, taking its results.

use std::collections::HashSet;
use std::sync::Mutex;
use std::time::Duration;

use bazel_remote_apis::build::bazel::remote::execution::v2 as api;
use bazel_remote_apis::build::bazel::remote::execution::v2::content_addressable_storage_client::ContentAddressableStorageClient;
use bazel_remote_apis::build::bazel::remote::execution::v2::execution_client::ExecutionClient;
use bazel_remote_apis::google::bytestream::byte_stream_client::ByteStreamClient;
use bazel_remote_apis::google::bytestream::{ReadRequest, WriteRequest};
use bazel_remote_apis::google::longrunning::operation;
use bazel_remote_apis::google::rpc;
use bytes::Bytes;
use mlstore_store::Digest;
use prost::Message;
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::Channel;
use tonic::{Code, Request};

use super::action::{Action, digest_of};
use super::address::Address;
use super::connect;
use crate::error::{Error, Result, WithContext, bail};
use crate::parallel::locked;
use crate::settings;

const TOKEN_VARIABLE: &str = "MLSTORE_EXECUTOR_TOKEN";
/// Servers take messages of 4 MiB.
const MESSAGE_BYTES: usize = 2 << 20;
const DIGESTS_AT_ONCE: usize = 10_000;
const MAX_OUTPUT_BYTES: i64 = 2 << 30;
/// A compile may wait and run for this many times as long as a server may otherwise stay silent.
const COMPILE_TIMEOUTS: u32 = 20;

/// What came of a compile that has run.
pub struct Outcome {
    /// The content of each of the action's outputs. `None` if it failed.
    pub files: Option<Vec<Vec<u8>>>,
    /// What it printed on standard output and standard error.
    pub printed: [Vec<u8>; 2],
}

pub struct Client {
    channel: Channel,
    _ssh: Option<tokio::process::Child>,
    instance: String,
    token: Option<AsciiMetadataValue>,
    timeout: Duration,
    /// The blobs that it has been seen to have.
    known: Mutex<HashSet<Digest>>,
    /// The first compiles all lack the compiler, and one of them sends it.
    sending: tokio::sync::Mutex<()>,
}

impl Client {
    pub async fn connect(address: &Address, timeout: Duration) -> Result<Self> {
        let token = settings::variable(TOKEN_VARIABLE).filter(|_| !address.is_ssh());
        let token = token.map(|token| format!("Bearer {}", token.trim()).parse()).transpose();
        let token = token.context(|| format!("`{TOKEN_VARIABLE}` is not one line of ASCII"))?;
        // The far end of ssh may first have to install its server.
        let connecting = connect::open(address, timeout);
        let (channel, _ssh) = within(timeout * COMPILE_TIMEOUTS, connecting).await?;
        let instance = address.instance();
        Ok(Self {
            channel,
            _ssh,
            instance,
            token,
            timeout,
            known: Mutex::default(),
            sending: ().into(),
        })
    }

    pub async fn run(&self, action: &Action) -> Result<Outcome> {
        self.send_missing(action).await?;
        let result = tokio::select! {
            result = within(self.timeout * COMPILE_TIMEOUTS, self.execute(action)) => result?,
            error = self.watch(action) => return Err(error),
        };
        let printed = [
            self.receive(result.stdout_digest, result.stdout_raw).await?,
            self.receive(result.stderr_digest, result.stderr_raw).await?,
        ];
        if result.exit_code != 0 {
            return Ok(Outcome { files: None, printed });
        }
        let mut files = Vec::new();
        for (path, _) in &action.outputs {
            let file = result.output_files.iter().find(|file| file.path == *path);
            let file = file.context(|| format!("it did not return `{path}`"))?;
            files.push(self.receive(file.digest.clone(), Vec::new()).await?);
        }
        Ok(Outcome { files: Some(files), printed })
    }

    fn request<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        if let Some(token) = &self.token {
            request.metadata_mut().insert("authorization", token.clone());
        }
        request
    }

    fn resource(&self, kind: &str, digest: &api::Digest) -> String {
        let name = format!("{}/{kind}/{}/{}", self.instance, digest.hash, digest.size_bytes);
        name.trim_start_matches('/').into()
    }

    async fn missing(&self, blob_digests: Vec<api::Digest>) -> Result<Vec<api::Digest>> {
        let instance_name = self.instance.clone();
        let question =
            api::FindMissingBlobsRequest { instance_name, blob_digests, digest_function: 0 };
        let mut storage = ContentAddressableStorageClient::new(self.channel.clone());
        let answer =
            within(self.timeout, storage.find_missing_blobs(self.request(question))).await?;
        Ok(answer.into_inner().missing_blob_digests)
    }

    /// A compile is silent for long, so this asks small questions until one goes unanswered.
    async fn watch(&self, action: &Action) -> Error {
        loop {
            tokio::time::sleep(self.timeout).await;
            if let Err(error) = self.missing(vec![action.digest.clone()]).await {
                return error;
            }
        }
    }

    async fn send_missing(&self, action: &Action) -> Result<()> {
        let unknown = || {
            let known = locked(&self.known);
            Vec::from_iter(action.blobs.iter().filter(|(digest, _)| !known.contains(digest)))
        };
        let is_large = unknown().iter().any(|(_, bytes)| bytes.len() > MESSAGE_BYTES);
        let _alone = if is_large { Some(self.sending.lock().await) } else { None };
        let (mut batch, mut batch_bytes) = (Vec::new(), 0);
        for blobs in unknown().chunks(DIGESTS_AT_ONCE) {
            for digest in
                self.missing(blobs.iter().map(|it| digest_of(it.0, it.1)).collect()).await?
            {
                let bytes = action.blobs.get(&digest.hash.parse()?);
                let bytes = bytes.context(|| "it asks for a file that it was not offered")?;
                if bytes.len() > MESSAGE_BYTES {
                    self.send_large(&digest, bytes.clone()).await?;
                    continue;
                } else if batch_bytes + bytes.len() > MESSAGE_BYTES {
                    self.send_batch(std::mem::take(&mut batch)).await?;
                    batch_bytes = 0;
                }
                batch_bytes += bytes.len() + digest.encoded_len();
                let (digest, data) = (Some(digest), bytes.to_vec());
                batch.push(api::batch_update_blobs_request::Request {
                    digest,
                    data,
                    compressor: 0,
                });
            }
        }
        if !batch.is_empty() {
            self.send_batch(batch).await?;
        }
        locked(&self.known).extend(action.blobs.keys());
        Ok(())
    }

    async fn send_batch(
        &self,
        requests: Vec<api::batch_update_blobs_request::Request>,
    ) -> Result<()> {
        let instance_name = self.instance.clone();
        let batch = api::BatchUpdateBlobsRequest { instance_name, requests, digest_function: 0 };
        let mut storage = ContentAddressableStorageClient::new(self.channel.clone());
        let answer = within(self.timeout, storage.batch_update_blobs(self.request(batch))).await?;
        answer.into_inner().responses.into_iter().try_for_each(|it| check(it.status))
    }

    async fn send_large(&self, digest: &api::Digest, bytes: Bytes) -> Result<()> {
        let name = self.resource(&format!("uploads/{}/blobs", uuid::Uuid::new_v4()), digest);
        let time = self.timeout * bytes.len().div_ceil(16 * MESSAGE_BYTES) as u32;
        let parts = (0..bytes.len()).step_by(MESSAGE_BYTES).map(move |start| {
            let end = bytes.len().min(start + MESSAGE_BYTES);
            WriteRequest {
                resource_name: name.clone(),
                write_offset: start as i64,
                finish_write: end == bytes.len(),
                data: bytes[start..end].to_vec(),
            }
        });
        let mut streams = ByteStreamClient::new(self.channel.clone());
        within(time, streams.write(self.request(futures::stream::iter(parts)))).await.map(drop)
    }

    async fn execute(&self, action: &Action) -> Result<api::ActionResult> {
        let order = api::ExecuteRequest {
            instance_name: self.instance.clone(),
            action_digest: Some(action.digest.clone()),
            skip_cache_lookup: true,
            ..api::ExecuteRequest::default()
        };
        let mut execution = ExecutionClient::new(self.channel.clone());
        let mut reports = execution.execute(self.request(order)).await?.into_inner();
        while let Some(report) = reports.message().await? {
            match report.result {
                Some(operation::Result::Error(status)) => check(Some(status))?,
                Some(operation::Result::Response(packed)) => {
                    let response = api::ExecuteResponse::decode(&*packed.value)?;
                    check(response.status)?;
                    if response.cached_result {
                        bail!("it answered from its own cache, which nobody has signed");
                    }
                    return response.result.context(|| "it gave no result");
                }
                None => {}
            }
        }
        bail!("it hung up")
    }

    /// `inline` is the content, if there is no digest.
    async fn receive(&self, digest: Option<api::Digest>, inline: Vec<u8>) -> Result<Vec<u8>> {
        let Some(digest) = digest.filter(|digest| digest.size_bytes > 0) else { return Ok(inline) };
        let resource_name = self.resource("blobs", &digest);
        let mut streams = ByteStreamClient::new(self.channel.clone());
        let read =
            streams.read(self.request(ReadRequest { resource_name, ..ReadRequest::default() }));
        let mut parts = within(self.timeout, read).await?.into_inner();
        let mut bytes = Vec::new();
        while let Some(part) = within(self.timeout, parts.message()).await? {
            bytes.extend(part.data);
            if bytes.len() as i64 > digest.size_bytes.min(MAX_OUTPUT_BYTES) {
                break;
            }
        }
        if Digest::of(&bytes).to_string() != digest.hash {
            bail!("it sent a file that does not have the hash that it named");
        }
        Ok(bytes)
    }
}

/// With its hints. A status prints all its fields by itself.
pub fn explain(error: &Error) -> String {
    let Some(status) = error.find::<tonic::Status>() else {
        let hints = error.hints().into_iter().map(|hint| format!("\nhint: {hint}"));
        return error.to_string() + &String::from_iter(hints);
    };
    let text = format!("{} ({:?})", status.message(), status.code());
    match status.code() {
        Code::Unauthenticated | Code::PermissionDenied => {
            format!("{text}\nhint: check `{TOKEN_VARIABLE}`")
        }
        _ => text,
    }
}

fn check(status: Option<rpc::Status>) -> Result<()> {
    match status.filter(|status| status.code != 0) {
        Some(status) => Err(tonic::Status::new(status.code.into(), status.message).into()),
        None => Ok(()),
    }
}

async fn within<T, E: Into<Error>>(
    time: Duration,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T> {
    match tokio::time::timeout(time, work).await {
        Ok(outcome) => outcome.map_err(Into::into),
        Err(_) => bail!("it gave no answer in {} s", time.as_secs()),
    }
}
