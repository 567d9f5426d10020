fn main() -> std::process::ExitCode {
    mlstore::main()
}
