//! Loads Apple's GPU plugin into TensorFlow's C library.

use std::error::Error;
use std::ffi::{CStr, CString, c_char, c_int, c_void};

unsafe extern "C" {
    fn TF_NewStatus() -> *mut c_void;
    fn TF_DeleteStatus(status: *mut c_void);
    fn TF_GetCode(status: *const c_void) -> c_int;
    fn TF_Message(status: *const c_void) -> *const c_char;
    fn TF_LoadPluggableDeviceLibrary(path: *const c_char, status: *mut c_void) -> *mut c_void;
}

fn main() -> Result<(), Box<dyn Error>> {
    let plugin = CString::new(std::env::var("TENSORFLOW_METAL_PLUGIN")?)?;
    // SAFETY: the status is live until it is deleted, and its message is copied before that.
    let (code, message) = unsafe {
        let status = TF_NewStatus();
        TF_LoadPluggableDeviceLibrary(plugin.as_ptr(), status);
        let outcome = (TF_GetCode(status), CStr::from_ptr(TF_Message(status)).to_owned());
        TF_DeleteStatus(status);
        outcome
    };
    if code != 0 {
        return Err(message.to_string_lossy().into());
    }
    println!("loaded {}", plugin.to_string_lossy());
    Ok(())
}
