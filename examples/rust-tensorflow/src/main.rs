use tensorflow::{Scope, Session, SessionOptions, SessionRunArgs, Status, Tensor, ops};

fn main() -> Result<(), Status> {
    let mut scope = Scope::new_root_scope();
    let a = ops::constant(&[1.0_f32, 2.0][..], &mut scope)?;
    let b = ops::constant(&[10.0_f32, 20.0][..], &mut scope)?;
    let sum = ops::add(a, b, &mut scope)?;

    let session = Session::new(&SessionOptions::new(), &scope.graph())?;
    let mut step = SessionRunArgs::new();
    let wanted = step.request_fetch(&sum, 0);
    session.run(&mut step)?;
    let result: Tensor<f32> = step.fetch(wanted)?;
    println!("TensorFlow {}: {:?}", tensorflow::version().unwrap_or_default(), &result[..]);
    Ok(())
}
