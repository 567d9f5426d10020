//! Running out of memory is an error that says so. By default, Rust aborts.

use std::alloc::{GlobalAlloc, Layout, System};

use crate::error::MORE_MEMORY;

#[global_allocator]
static ALLOCATOR: Checked = Checked;

struct Checked;

/// The store is as safe from this exit as from a kill.
fn checked(block: *mut u8) -> *mut u8 {
    if block.is_null() {
        for part in ["error: out of memory\nhint: ", MORE_MEMORY, "\n"] {
            let _ = rustix::io::write(std::io::stderr(), part.as_bytes());
        }
        // SAFETY: it only ends the process, and needs no memory for that.
        unsafe { libc::_exit(1) }
    }
    block
}

// SAFETY: each call is passed on as it is.
unsafe impl GlobalAlloc for Checked {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        checked(unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        checked(unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        checked(unsafe { System.realloc(block, layout, size) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { System.dealloc(block, layout) }
    }
}
