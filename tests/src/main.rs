fn main() -> std::process::ExitCode {
    tolvo::main()
}
