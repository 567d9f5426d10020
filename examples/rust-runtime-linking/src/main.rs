//! Finds TensorFlow when it starts, not when it is linked, and adds two tensors.

use std::ffi::CStr;

use tensorflow_sys as tf;

fn main() -> Result<(), String> {
    tf::library::load()?;
    // SAFETY: each call gets live objects, and no result is used before its status is checked.
    unsafe {
        let status = tf::TF_NewStatus();
        let check = || match tf::TF_GetCode(status) {
            tf::TF_OK => Ok(()),
            _ => Err(CStr::from_ptr(tf::TF_Message(status)).to_string_lossy().into_owned()),
        };
        let graph = tf::TF_NewGraph();
        let sum = tf::TF_NewOperation(graph, c"AddV2".as_ptr(), c"sum".as_ptr());
        for (name, values) in [(c"a", [1.0_f32, 2.0]), (c"b", [10.0, 20.0])] {
            let tensor = tf::TF_AllocateTensor(tf::TF_FLOAT, &2, 1, size_of_val(&values));
            tf::TF_TensorData(tensor).cast::<[f32; 2]>().write(values);
            let constant = tf::TF_NewOperation(graph, c"Const".as_ptr(), name.as_ptr());
            tf::TF_SetAttrType(constant, c"dtype".as_ptr(), tf::TF_FLOAT);
            tf::TF_SetAttrTensor(constant, c"value".as_ptr(), tensor, status);
            check()?;
            let oper = tf::TF_FinishOperation(constant, status);
            check()?;
            tf::TF_AddInput(sum, tf::TF_Output { oper, index: 0 });
        }
        let output = tf::TF_Output { oper: tf::TF_FinishOperation(sum, status), index: 0 };
        check()?;
        let session = tf::TF_NewSession(graph, tf::TF_NewSessionOptions(), status);
        check()?;

        use std::ptr::{null, null_mut};
        let mut result = null_mut();
        #[rustfmt::skip]
        tf::TF_SessionRun(
            session, null(),
            null(), null(), 0, // no inputs
            &output, &mut result, 1,
            null(), 0, // no further targets
            null_mut(), status,
        );
        check()?;
        let version = CStr::from_ptr(tf::TF_Version()).to_string_lossy();
        println!("TensorFlow {version}: {:?}", tf::TF_TensorData(result).cast::<[f32; 2]>().read());
    }
    Ok(())
}
