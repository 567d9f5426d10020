fn main() -> std::io::Result<()> {
    // These folders are compiled in, and cargo would not notice a new file in them by itself.
    let lines = b"cargo::rerun-if-changed=manifests\ncargo::rerun-if-changed=templates\n";
    std::io::Write::write_all(&mut std::io::stdout(), lines)
}
