//! What uv is asked, and what it has answered.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use mlstore_store::Digest;
use serde::Serialize;

use super::additions::Additions;
use super::pylock::Solved;
use crate::error::Result;

#[derive(Clone, Default, Serialize)]
pub(super) struct Question {
    /// It is about the tools of a build, and so has nothing of the project's but its indexes.
    pub is_for_build: bool,
    /// With none, the project is locked as it is, for every platform and Python.
    pub additions: Option<Additions>,
    /// The `uv.lock` to start from.
    pub start: Option<String>,
    /// uv may build a project only to learn its version.
    pub has_real_versions: bool,
}

#[derive(Clone)]
pub(super) struct Answer {
    pub lock: String,
    /// Each has a marker.
    pub packages: Vec<Solved>,
}

/// What uv has answered in this command. A project's platforms and environments ask much the same.
#[derive(Default)]
pub struct Memory {
    pub(super) answers: RefCell<HashMap<Digest, Result<Answer, String>>>,
    /// The root of a workspace → a question that starts from its lock for every platform.
    pub(super) locks: RefCell<HashMap<PathBuf, Question>>,
    /// What a build's back end has asked for.
    pub(super) asked: RefCell<HashMap<Digest, Vec<String>>>,
    pub(super) warnings: RefCell<HashSet<String>>,
}

impl Memory {
    pub(super) fn forget_answers(&self) {
        self.answers.take();
        self.locks.take();
    }
}
