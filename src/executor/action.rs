//! A compile as the Remote Execution API describes it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use bazel_remote_apis::build::bazel::remote::execution::v2 as api;
use bytes::Bytes;
use mlstore_store::{Digest, files};
use prost::Message;

use super::command::Compile;
use super::inputs::{Content, Inputs, Item, Root};
use crate::error::{Result, WithContext};

pub struct Action {
    pub digest: api::Digest,
    /// All that a server must have to run it.
    pub blobs: HashMap<Digest, Bytes>,
    /// What it writes: the path that the server knows, and the one in the sandbox.
    pub outputs: Vec<(String, PathBuf)>,
}

pub fn digest_of(digest: &Digest, bytes: &Bytes) -> api::Digest {
    api::Digest { hash: digest.to_string(), size_bytes: bytes.len() as i64 }
}

impl Action {
    pub fn new(compile: &Compile, inputs: &Inputs) -> Result<Self> {
        let mut root = inputs.root_for(compile)?;
        let mut outputs = Vec::new();
        for path in compile.outputs().context(|| "it names no object file")? {
            let path = compile.folder.join(path);
            let folder = inputs.add(&mut root, &path.with_file_name(""))?;
            let from_here = pathdiff::diff_paths(folder.join(files::name(&path)), &compile.folder);
            outputs.push((from_here.unwrap_or_default().display().to_string(), path));
        }
        outputs.sort();

        let mut action = Self { digest: api::Digest::default(), blobs: HashMap::new(), outputs };
        let variable = |(name, value): (&String, &String)| api::command::EnvironmentVariable {
            name: name.clone(),
            value: value.clone(),
        };
        let property = |(name, value): (&str, &str)| api::platform::Property {
            name: name.into(),
            value: value.into(),
        };
        let processor = if cfg!(target_arch = "aarch64") { "arm-a64" } else { "x86-64" };
        let properties = [("ISA", processor), ("OSFamily", "linux")].map(property).into();
        let platform = Some(api::Platform { properties });
        #[allow(deprecated, reason = "servers of version 2.1 look for the platform here")]
        let command = api::Command {
            arguments: compile.words.clone(),
            environment_variables: compile.env.iter().map(variable).collect(),
            output_paths: action.outputs.iter().map(|(path, _)| path.clone()).collect(),
            working_directory: compile.folder.strip_prefix("/")?.display().to_string(),
            platform: platform.clone(),
            ..api::Command::default()
        };
        let message = api::Action {
            command_digest: Some(action.add(command.encode_to_vec().into())),
            input_root_digest: Some(action.add_root(&root)),
            // Nobody signs what a server keeps.
            do_not_cache: true,
            platform,
            ..api::Action::default()
        };
        action.digest = action.add(message.encode_to_vec().into());
        Ok(action)
    }

    fn add(&mut self, Content { digest, bytes }: Content) -> api::Digest {
        digest_of(&digest, self.blobs.entry(digest).or_insert(bytes))
    }

    fn add_root(&mut self, root: &Root) -> api::Digest {
        let mut folders = HashMap::<&Path, api::Directory>::new();
        // Backwards, so that each folder comes after all that is in it.
        for (path, item) in root.iter().rev() {
            let name = files::name(path).to_string();
            let own = folders.remove(path.as_path());
            let parent = folders.entry(path.parent().unwrap_or(path)).or_default();
            match item {
                Item::Folder => {
                    let digest = Some(self.add_folder(own.unwrap_or_default()));
                    parent.directories.push(api::DirectoryNode { name, digest });
                }
                Item::File { content, is_executable } => parent.files.push(api::FileNode {
                    name,
                    digest: Some(self.add(content.clone())),
                    is_executable: *is_executable,
                    node_properties: None,
                }),
                Item::Link(target) => {
                    // Servers may refuse a link that starts at the root.
                    let relative = pathdiff::diff_paths(target, path.with_file_name(""));
                    let target =
                        relative.filter(|_| target.is_absolute()).unwrap_or(target.clone());
                    let target = Path::new(".").join(target).display().to_string();
                    parent.symlinks.push(api::SymlinkNode { name, target, node_properties: None });
                }
            }
        }
        self.add_folder(folders.remove(Path::new("/")).unwrap_or_default())
    }

    fn add_folder(&mut self, mut folder: api::Directory) -> api::Digest {
        folder.files.reverse();
        folder.directories.reverse();
        folder.symlinks.reverse();
        self.add(folder.encode_to_vec().into())
    }
}
