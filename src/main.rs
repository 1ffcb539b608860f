fn main() -> std::process::ExitCode {
    hankweave::main()
}
