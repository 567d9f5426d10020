//! Finds TensorFlow when it starts, not when it is linked.

fn main() -> Result<(), String> {
    tensorflow_sys::library::load()?;
    // SAFETY: the version is a static string of the loaded library.
    let version = unsafe { std::ffi::CStr::from_ptr(tensorflow_sys::TF_Version()) };
    println!("TensorFlow {}", version.to_string_lossy());
    Ok(())
}
