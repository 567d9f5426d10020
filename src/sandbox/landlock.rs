//! Landlock and seccomp, for Linux without user namespaces.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, Scope, path_beneath_rules,
};
use mlstore_store::files;
use rustix::process::{self, Pid, Signal, WaitOptions};
use rustix::thread::{CapabilitySet, CapabilitySets};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use super::job::Job;
use super::{child, metadata, namespaces};
use crate::error::{Result, WithContext};

/// The parts of glibc, which have to match the host's loader.
const SYSTEM_LIBRARIES: [&str; 12] = [
    "ld-linux",
    "libc.so",
    "libm.so",
    "libmvec.so",
    "libdl.so",
    "libpthread.so",
    "librt.so",
    "libutil.so",
    "libresolv.so",
    "libanl.so",
    "libnss_",
    "libtinfo.so",
];
/// What shebang lines and the C library name. Python stops if it finds a list of media types, and
/// may not read it.
const SYSTEM_FILES: [&str; 13] = [
    "/bin/sh",
    "/bin/bash",
    "/usr/bin/env",
    "/etc/ld.so.cache",
    "/etc/passwd",
    "/etc/group",
    "/etc/mime.types",
    "/etc/apache2/mime.types",
    "/etc/httpd/conf/mime.types",
    "/proc",
    "/sys/devices/system/cpu",
    "/dev/random",
    "/dev/urandom",
];

pub fn run(job: &Job, parent: Option<Pid>) -> Result<u8> {
    let mut rules =
        Some(rules(job).context(|| "Landlock is off, or older than that of Linux 6.2")?);
    let filter = system_call_filter(job.network)?;
    let mut confine = move || -> Result<()> {
        rules.take().map(RulesetCreated::restrict_self).transpose()?;
        drop_capabilities()?;
        Ok(seccompiler::apply_filter(&filter)?)
    };
    guard_metadata(job).context(|| "cannot set a seccomp listener up")?;
    let Some(mut command) = child::command(job, &[]) else { return confine().map(|()| 0) };
    // Orphans become our children, so that none can slip away.
    process::set_child_subreaper(Some(process::getpid()))?;
    // SAFETY: it makes only system calls, unless one of them fails.
    unsafe { command.pre_exec(move || confine().map_err(|_| std::io::Error::last_os_error())) };
    let child = child::spawn(&mut command)?;
    child::kill_with_parent(child, parent);
    let code = child::wait_for(child);
    loop {
        for orphan in children()? {
            let _ = process::kill_process(orphan, Signal::KILL);
        }
        if process::wait(WaitOptions::empty()).is_err_and(|error| error == rustix::io::Errno::CHILD)
        {
            return code;
        }
    }
}

/// Those of this thread.
fn drop_capabilities() -> rustix::io::Result<()> {
    let none = CapabilitySet::empty();
    let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
    rustix::thread::set_capabilities(None, sets)
}

/// The thread that answers starts first, so that its own calls are not intercepted.
fn guard_metadata(job: &Job) -> Result<()> {
    let writable = job.mounts.iter().filter(|item| item.writable);
    let writable = Vec::from_iter(writable.flat_map(|item| item.source.canonicalize()));
    let (sender, receiver) = std::sync::mpsc::channel();
    std::thread::Builder::new().spawn(move || {
        if let (Ok(listener), Ok(())) = (receiver.recv(), drop_capabilities()) {
            metadata::serve(&listener, &writable);
        }
    })?;
    Ok(sender.send(metadata::intercept()?)?)
}

fn children() -> Result<Vec<Pid>> {
    let own = std::process::id().to_string();
    let child = |folder: &PathBuf| {
        let pid = Pid::from_raw(files::name(folder).parse().ok()?)?;
        let status = std::fs::read(folder.join("stat")).ok()?;
        let after_name = status.rsplit(|byte| *byte == b')').next()?;
        (after_name.split(|byte| *byte == b' ').nth(2)? == own.as_bytes()).then_some(pid)
    };
    Ok(files::list(Path::new("/proc"))?.iter().filter_map(child).collect())
}

fn rules(job: &Job) -> Result<RulesetCreated> {
    // Before this version, any file of the user's could be truncated.
    const NEEDED: ABI = ABI::V3;
    let mounts = |writable| {
        job.mounts
            .iter()
            .filter(move |item| item.writable == writable)
            .map(|item| item.source.clone())
    };
    let mut readable: Vec<_> = mounts(false).collect();
    readable.extend(SYSTEM_FILES.map(PathBuf::from));
    readable.extend(system_libraries(job)?);
    if job.network {
        readable.extend(namespaces::NETWORK_FILES.map(PathBuf::from));
        readable.push("/etc/nsswitch.conf".into());
    }
    let devices = ["/dev/null", "/dev/zero", "/dev/full"]
        .into_iter()
        .chain(job.interactive.then_some("/dev/tty"));
    // The folder for shared memory is the host's own, so a script may not list it, nor run what
    // lies there.
    let use_by_name = AccessFs::MakeReg
        | AccessFs::ReadFile
        | AccessFs::WriteFile
        | AccessFs::Truncate
        | AccessFs::RemoveFile;
    let rules = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(NEEDED))?
        .set_compatibility(CompatLevel::BestEffort)
        .scope(Scope::Signal | Scope::AbstractUnixSocket)?
        .create()?
        .add_rules(path_beneath_rules(readable, AccessFs::from_read(NEEDED)))?
        .add_rules(path_beneath_rules(shared_memory(job), use_by_name))?;
    let writable = mounts(true).chain(devices.map(PathBuf::from));
    Ok(rules.add_rules(path_beneath_rules(writable, AccessFs::from_all(NEEDED)))?)
}

/// The folder where the C library makes semaphores and shared memory.
///
/// A rule covers all that is below its folder. So there is none if the home or the project lies
/// there, as a script could then change them.
fn shared_memory(job: &Job) -> Option<PathBuf> {
    let folder = std::fs::canonicalize("/dev/shm").ok()?;
    let ours = job.mounts.iter().map(|item| item.source.as_path()).chain([Path::new(".")]);
    let holds_ours = ours.flat_map(std::fs::canonicalize).any(|path| path.starts_with(&folder));
    (!holds_ours).then_some(folder)
}

/// The files of `SYSTEM_LIBRARIES` and of the job's, from where the host keeps its C library.
fn system_libraries(job: &Job) -> Result<Vec<PathBuf>> {
    let triple = format!("{}-linux-gnu", std::env::consts::ARCH);
    let folders =
        [format!("/lib/{triple}"), format!("/usr/lib/{triple}"), "/lib64".into(), "/lib".into()];
    let mut found = Vec::new();
    for folder in folders {
        let is_system = |path: &PathBuf| {
            let name = files::name(path);
            name.contains(".so.") && SYSTEM_LIBRARIES.iter().any(|start| name.starts_with(start))
                || job.system_libraries.iter().any(|library| files::name(library) == name)
        };
        found.extend(files::list(Path::new(&folder))?.into_iter().filter(is_system));
    }
    Ok(found)
}

fn system_call_filter(network: bool) -> Result<BpfProgram> {
    // io_uring can open sockets too, and the user's key rings hold secrets.
    let always =
        [libc::SYS_io_uring_setup, libc::SYS_keyctl, libc::SYS_add_key, libc::SYS_request_key];
    let denied = always.into_iter().chain((!network).then_some(libc::SYS_socket));
    let rules = denied.map(|call| (call, Vec::new())).collect();
    let refuse = SeccompAction::Errno(libc::EACCES as u32);
    let processor = std::env::consts::ARCH.try_into()?;
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, refuse, processor)?;
    Ok(filter.try_into()?)
}
