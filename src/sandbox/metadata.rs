//! Landlock does not cover a file's mode, owner or times. So seccomp hands the calls that change
//! them to the helper, which makes them itself if the file lies in a writable folder.

use std::ffi::{CStr, OsStr};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, Timespec, Timestamps};

/// These have one number on every processor, and the `libc` crate lacks them.
const FCHMODAT2: i64 = 452;
const NEWER_ATTRIBUTE_CALLS: [i64; 3] = [463, 466, 469];
/// The calls of x86's 32-bit interface have this bit.
const X32: u32 = 0x4000_0000;

/// Which arguments of a call name its file.
#[derive(Clone, Copy)]
enum Form {
    Descriptor,
    /// A path, with the flags that the call stands for.
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
    Path(i32),
    /// A folder's descriptor and a path, and which argument has flags.
    At(Option<usize>),
}

#[derive(Clone, Copy)]
enum Change {
    Mode,
    Owner,
    /// Each time has seconds and then, unless this is 0, a count of so many nanoseconds.
    Times(i64),
}

const CALLS: &[(i64, Form, Change)] = &[
    (libc::SYS_fchmod, Form::Descriptor, Change::Mode),
    (libc::SYS_fchmodat, Form::At(None), Change::Mode),
    (FCHMODAT2, Form::At(Some(3)), Change::Mode),
    (libc::SYS_fchown, Form::Descriptor, Change::Owner),
    (libc::SYS_fchownat, Form::At(Some(4)), Change::Owner),
    (libc::SYS_utimensat, Form::At(Some(3)), Change::Times(1)),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_chmod, Form::Path(0), Change::Mode),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_chown, Form::Path(0), Change::Owner),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_lchown, Form::Path(libc::AT_SYMLINK_NOFOLLOW), Change::Owner),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_utime, Form::Path(0), Change::Times(0)),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_utimes, Form::Path(0), Change::Times(1000)),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_futimesat, Form::At(None), Change::Times(1000)),
];

/// No tree keeps extended attributes, and programs do without them on a disk that has none.
const ATTRIBUTE_CALLS: [i64; 6] = [
    libc::SYS_setxattr,
    libc::SYS_lsetxattr,
    libc::SYS_fsetxattr,
    libc::SYS_removexattr,
    libc::SYS_lremovexattr,
    libc::SYS_fremovexattr,
];

/// From now on, the calls of this thread and of its children wait for `serve` on what is returned.
pub fn intercept() -> io::Result<OwnedFd> {
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let answer = |action| step(libc::BPF_RET, 0, action);
    let unsupported = libc::SECCOMP_RET_ERRNO | libc::EOPNOTSUPP as u32;
    let mut program = vec![step(libc::BPF_LD | libc::BPF_ABS, 0, 0)];
    program.extend([step(libc::BPF_JMP | libc::BPF_JGE, 1, X32), answer(unsupported)]);
    let handed_over = CALLS.iter().map(|(number, ..)| (*number, libc::SECCOMP_RET_USER_NOTIF));
    let refused = ATTRIBUTE_CALLS.into_iter().chain(NEWER_ATTRIBUTE_CALLS);
    for (number, action) in handed_over.chain(refused.map(|number| (number, unsupported))) {
        program.extend([step(libc::BPF_JMP | libc::BPF_JEQ, 1, number as u32), answer(action)]);
    }
    program.push(answer(libc::SECCOMP_RET_ALLOW));
    let program = libc::sock_fprog { len: program.len() as u16, filter: program.as_mut_ptr() };
    rustix::thread::set_no_new_privs(true)?;
    // Without the second, a signal would make a call that is being served fail.
    let flags =
        libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    // SAFETY: the program outlives the call, which gives a new descriptor.
    unsafe {
        match libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) {
            ..0 => Err(io::Error::last_os_error()),
            listener => Ok(OwnedFd::from_raw_fd(listener as i32)),
        }
    }
}

/// Answers for as long as the process lives. `writable` are folders, by their real paths.
pub fn serve(listener: &OwnedFd, writable: &[PathBuf]) -> ! {
    loop {
        // SAFETY: all zeros is a valid value of it, and the kernel asks for that.
        let mut call: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: the request is for this type. It fails if the caller has been killed meanwhile.
        if unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call) }
            < 0
        {
            continue;
        }
        let failure = carry_out(&call, writable).err();
        let error = failure.map_or(0, |error| -error.raw_os_error().unwrap_or(libc::EFAULT));
        let mut answer = libc::seccomp_notif_resp { id: call.id, val: 0, error, flags: 0 };
        // SAFETY: as above.
        unsafe { libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &mut answer) };
    }
}

fn carry_out(call: &libc::seccomp_notif, writable: &[PathBuf]) -> io::Result<()> {
    let known = CALLS.iter().find(|(number, ..)| *number == i64::from(call.data.nr));
    let &(_, form, change) = known.ok_or(rustix::io::Errno::NOSYS)?;
    let caller = Caller(format!("/proc/{}", call.pid).into());
    let all = &call.data.args;
    let (file, values) = match form {
        Form::Descriptor => (caller.open(all[0] as i32, 0, 0)?, &all[1..]),
        Form::Path(flags) => (caller.open(libc::AT_FDCWD, all[0], flags)?, &all[1..]),
        Form::At(flags) => {
            let flags = flags.map_or(0, |at| all[at] as i32);
            (caller.open(all[0] as i32, all[1], flags)?, &all[2..])
        }
    };
    // The file that is judged is the one that is changed, whatever becomes of its path.
    let file = format!("/proc/self/fd/{}", file.as_raw_fd());
    let real = std::fs::read_link(&file)?;
    if !writable.iter().any(|folder| real.starts_with(folder)) {
        return Err(rustix::io::Errno::PERM.into());
    }
    match change {
        Change::Mode => Ok(rustix::fs::chmod(file, Mode::from_bits_truncate(values[0] as u32))?),
        Change::Owner => {
            std::os::unix::fs::chown(file, Some(values[0] as u32), Some(values[1] as u32))
        }
        Change::Times(unit) => {
            let times = caller.times(values[0], unit)?;
            Ok(rustix::fs::utimensat(CWD, file, &times, AtFlags::empty())?)
        }
    }
}

/// A thread that waits for its call, by its folder in `/proc`.
struct Caller(PathBuf);

impl Caller {
    /// Less than all of `buffer` is filled where the caller's memory ends.
    fn read(&self, address: u64, buffer: &mut [u8]) -> io::Result<usize> {
        std::fs::File::open(self.0.join("mem"))?.read_at(buffer, address)
    }

    /// What the path at `address` leads to from the descriptor `start`. With no path, `start`.
    fn open(&self, start: i32, address: u64, flags: i32) -> io::Result<OwnedFd> {
        let mut bytes = [0; libc::PATH_MAX as usize];
        if address != 0 {
            self.read(address, &mut bytes)?;
        }
        let path =
            CStr::from_bytes_until_nul(&bytes).map_err(|_| rustix::io::Errno::NAMETOOLONG)?;
        let path = Path::new(OsStr::from_bytes(path.to_bytes()));
        let open_start = || {
            let name = if start == libc::AT_FDCWD { "cwd".into() } else { format!("fd/{start}") };
            rustix::fs::open(self.0.join(name), OFlags::PATH, Mode::empty())
        };
        let mut how = OFlags::PATH;
        how.set(OFlags::NOFOLLOW, flags & libc::AT_SYMLINK_NOFOLLOW != 0);
        Ok(if address == 0 || bytes[0] == 0 && flags & libc::AT_EMPTY_PATH != 0 {
            open_start()?
        } else if let Some(own) = within_own_process(path) {
            rustix::fs::open(self.0.join(own), how, Mode::empty())?
        } else if path.is_absolute() {
            rustix::fs::open(path, how, Mode::empty())?
        } else {
            rustix::fs::openat(open_start()?, path, how, Mode::empty())?
        })
    }

    fn times(&self, address: u64, unit: i64) -> io::Result<Timestamps> {
        let mut words = [[0; 8]; 4];
        if address != 0 {
            self.read(address, words.as_flattened_mut())?;
        }
        let words = words.map(i64::from_ne_bytes);
        let [last_access, last_modification] = [0, 1].map(|at| match (address, unit) {
            (0, _) => Timespec { tv_sec: 0, tv_nsec: rustix::fs::UTIME_NOW },
            (_, 0) => Timespec { tv_sec: words[at], tv_nsec: 0 },
            _ => {
                Timespec { tv_sec: words[2 * at], tv_nsec: words[2 * at + 1].saturating_mul(unit) }
            }
        });
        Ok(Timestamps { last_access, last_modification })
    }
}

/// The path from a process's folder in `/proc`, if `path` means another file to each process.
fn within_own_process(path: &Path) -> Option<PathBuf> {
    let aliases = [
        ("/proc/self", ""),
        ("/proc/thread-self", ""),
        ("/dev/fd", "fd"),
        ("/dev/stdin", "fd/0"),
        ("/dev/stdout", "fd/1"),
        ("/dev/stderr", "fd/2"),
    ];
    aliases.into_iter().find_map(|(start, inner)| {
        Some(Path::new(inner).iter().chain(path.strip_prefix(start).ok()?).collect())
    })
}
