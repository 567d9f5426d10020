fn main() -> std::io::Result<()> {
    // The catalogue is compiled in, and cargo would not notice a new manifest by itself.
    std::io::Write::write_all(&mut std::io::stdout(), b"cargo::rerun-if-changed=manifests\n")
}
