//! How work tells of its progress. Only the command line draws it.

pub trait Reporter: Sync {
    fn note(&self, message: &str);
    fn warn(&self, message: &str);
    /// `bytes` is `Some` for a transfer, and zero if its size is not known yet.
    fn start(&self, label: &str, bytes: Option<u64>) -> Box<dyn Task + '_>;

    /// Starts a task that stands for those whose labels name one of `members`.
    fn start_group(&self, label: &str, _members: Vec<String>) -> Box<dyn Task + '_> {
        self.start(label, None)
    }
}

/// Work in progress, until dropped.
pub trait Task: Sync {
    fn advance(&self, bytes: u64);
    fn grow(&self, bytes: u64);
    /// The latest line of a script's output.
    fn output(&self, line: &str);
    /// What is shown beside the label from now on.
    fn set_status(&self, _status: String) {}
}
