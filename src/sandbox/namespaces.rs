//! Linux namespaces: an empty root that holds only the job's mounts.

use std::os::unix::fs::symlink;
use std::path::Path;

use mlstore_store::files;
use rustix::fs::StatVfsMountFlags;
use rustix::mount::{self, MountFlags, MountPropagationFlags, UnmountFlags};
use rustix::net::{AddressFamily, SocketType};
use rustix::process::{self, Pid, Signal};
use rustix::thread::UnshareFlags;

use super::child;
use super::job::Job;
use crate::error::{Result, WithContext, bail};

/// The command does not run as root, so that it holds no capability.
const USER_ID: u32 = 1000;
const DEVICES: [&str; 5] = ["null", "zero", "full", "random", "urandom"];
/// The files that are needed to look up a host and to check its certificate.
pub const NETWORK_FILES: [&str; 4] = ["/etc/resolv.conf", "/etc/hosts", "/etc/ssl", "/etc/pki"];

pub fn run(job: &Job, root: &Path, parent: Option<Pid>) -> Result<u8> {
    let user = process::geteuid().as_raw();
    let group = process::getegid().as_raw();
    let mut flags = UnshareFlags::NEWUSER | UnshareFlags::NEWNS | UnshareFlags::NEWPID;
    flags |= UnshareFlags::NEWIPC | UnshareFlags::NEWUTS;
    files::create_folder(root)?;
    // SAFETY: this process has one thread, so nothing else shares what is unshared.
    unsafe { rustix::thread::unshare_unsafe(flags) }.context(|| "cannot make a user namespace")?;
    // SAFETY: as above.
    if !job.network && unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNET) }.is_err() {
        bail!("cannot make a network namespace; `user.max_net_namespaces` may be used up, or 0");
    }
    fs_err::write("/proc/self/setgroups", "deny")?;
    fs_err::write("/proc/self/uid_map", format!("{USER_ID} {user} 1"))?;
    fs_err::write("/proc/self/gid_map", format!("{USER_ID} {group} 1"))?;
    // SAFETY: as above.
    match unsafe { libc::fork() } {
        ..0 => Err(std::io::Error::last_os_error().into()),
        // This is process 1: when it ends, the kernel kills all the others.
        0 => {
            process::set_parent_process_death_signal(Some(Signal::KILL))?;
            fill_root(job, root)
                .and_then(|()| enter_root(job, root))
                .context(|| "cannot set the sandbox up")?;
            match child::command(job, &[]) {
                Some(mut command) => child::wait_for(child::spawn(&mut command)?),
                None => Ok(0),
            }
        }
        first => {
            let first = Pid::from_raw(first).context(|| "fork gave no process")?;
            // A process that has unshared its pid namespace cannot start threads.
            process::set_parent_process_death_signal(Some(Signal::KILL))?;
            if process::getppid() != parent {
                process::kill_process(first, Signal::KILL)?;
            }
            child::wait_for(first)
        }
    }
}

/// Mounts an empty file system at `root`, and puts in it all that the job may see.
fn fill_root(job: &Job, root: &Path) -> Result<()> {
    let inside = |path: &Path| root.join(path.strip_prefix("/").unwrap_or(path));
    let tmpfs = |place: &Path| -> Result<()> {
        files::create_folder(place)?;
        Ok(mount::mount("tmpfs", place, "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, None)?)
    };
    mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    tmpfs(root)?;
    tmpfs(&root.join("tmp"))?;
    tmpfs(&root.join("dev/shm"))?;
    // Python looks for the home's `bytecode` beside the store. If it were missing at the root,
    // Python would make it in the current folder, among the sources.
    for folder in ["proc", "etc", "bin", "usr/bin", "bytecode"] {
        files::create_folder(&root.join(folder))?;
    }
    let user = format!("builder:x:{USER_ID}:{USER_ID}::/tmp:/bin/sh\n");
    fs_err::write(root.join("etc/passwd"), user)?;
    fs_err::write(root.join("etc/group"), format!("builder:x:{USER_ID}:\n"))?;
    fs_err::write(root.join("etc/hosts"), "127.0.0.1 localhost\n::1 localhost\n")?;
    for device in DEVICES.into_iter().chain(job.interactive.then_some("tty")) {
        let path = Path::new("/dev").join(device);
        bind(&path, &inside(&path), false)?;
    }
    for (name, target) in [("fd", ""), ("stdin", "/0"), ("stdout", "/1"), ("stderr", "/2")] {
        symlink(format!("/proc/self/fd{target}"), root.join("dev").join(name))?;
    }
    for path in NETWORK_FILES.map(Path::new).into_iter().filter(|path| job.network && path.exists())
    {
        bind(path, &inside(path), false)?;
    }
    for library in &job.system_libraries {
        files::create_folder(&root.join("usr/lib64"))?;
        symlink(library, root.join("usr/lib64").join(files::name(library)))?;
    }
    for item in &job.mounts {
        bind(&item.source, &inside(&item.target), item.writable)?;
    }
    if let Some(system) = &job.system {
        let links = [
            ("bin/sh", "bin/bash"),
            ("bin/bash", "bin/bash"),
            ("usr/bin/env", "bin/env"),
            ("lib64", "system"),
            ("lib", "system"),
        ];
        for (name, target) in links.into_iter().filter(|(name, _)| !root.join(name).exists()) {
            symlink(system.join(target), root.join(name))?;
        }
        let tools = job.usual_paths.then(|| files::list(&inside(system).join("bin")));
        for tool in tools.transpose()?.unwrap_or_default() {
            let name = files::name(&tool);
            for link in ["bin", "usr/bin"].map(|folder| root.join(folder).join(name)) {
                if !link.is_symlink() {
                    symlink(system.join("bin").join(name), link)?;
                }
            }
        }
    }
    Ok(())
}

/// Makes `root` the read-only root of this process, with a `/proc` and a host name of its own.
fn enter_root(job: &Job, root: &Path) -> Result<()> {
    let restricted = MountFlags::RDONLY | MountFlags::NOSUID | MountFlags::NODEV;
    let times = access_time_flags(rustix::fs::statvfs("/proc")?.f_flag);
    mount::mount("proc", root.join("proc"), "proc", restricted | MountFlags::NOEXEC | times, None)
        .context(|| "cannot mount `/proc`")?;
    process::chdir(root)?;
    process::pivot_root(".", ".")?;
    mount::unmount(".", UnmountFlags::DETACH)?;
    mount::mount_remount("/", restricted | MountFlags::BIND, "")?;
    rustix::system::sethostname(b"localhost")?;
    if !job.network {
        raise_loopback()?;
    }
    Ok(rustix::thread::set_no_new_privs(true)?)
}

/// In a user namespace, a new `/proc` must treat access times as the host's does.
fn access_time_flags(host: StatVfsMountFlags) -> MountFlags {
    // This is `ST_RELATIME`. rustix's constant has the value that `mount` takes, not `statvfs`'s.
    const RELATIME: StatVfsMountFlags = StatVfsMountFlags::from_bits_retain(0x1000);
    let mut flags = MountFlags::empty();
    flags.set(MountFlags::NOATIME, host.contains(StatVfsMountFlags::NOATIME));
    flags.set(MountFlags::NODIRATIME, host.contains(StatVfsMountFlags::NODIRATIME));
    flags.set(MountFlags::STRICTATIME, !host.intersects(StatVfsMountFlags::NOATIME | RELATIME));
    flags
}

fn bind(source: &Path, target: &Path, writable: bool) -> Result<()> {
    if source.is_dir() {
        files::create_folder(target)?;
    } else if !target.exists() {
        files::create_folder(target.parent().unwrap_or(target))?;
        fs_err::File::create(target)?;
    }
    let mount = || {
        mount::mount_bind_recursive(source, target)?;
        // In a user namespace, a remount must repeat the restrictions that the mount came with.
        let had = rustix::fs::statvfs(target)?.f_flag;
        let mut flags = MountFlags::BIND | MountFlags::NOSUID;
        flags.set(MountFlags::RDONLY, !writable);
        flags.set(MountFlags::NODEV, had.contains(StatVfsMountFlags::NODEV));
        flags.set(MountFlags::NOEXEC, had.contains(StatVfsMountFlags::NOEXEC));
        mount::mount_remount(target, flags, "")
    };
    mount().context(|| format!("cannot mount `{}`", source.display()))
}

fn raise_loopback() -> Result<()> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    // SAFETY: all zeros is a valid `ifreq`, and it outlives the call that reads it.
    let outcome = unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
        request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
        libc::ioctl(std::os::fd::AsRawFd::as_raw_fd(&socket), libc::SIOCSIFFLAGS as _, &request)
    };
    if outcome == 0 { Ok(()) } else { Err(std::io::Error::last_os_error().into()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn proc_is_mounted_with_the_hosts_rule_for_access_times() {
        for (host, flags) in [
            (libc::ST_RELATIME, MountFlags::empty()),
            (libc::ST_NOATIME | libc::ST_NOSUID, MountFlags::NOATIME),
            (libc::ST_RELATIME | libc::ST_NODIRATIME, MountFlags::NODIRATIME),
            (0, MountFlags::STRICTATIME),
        ] {
            assert_eq!(access_time_flags(StatVfsMountFlags::from_bits_retain(host)), flags);
        }
    }
}
