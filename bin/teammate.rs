fn main() -> std::process::ExitCode {
    team_lead::teammate()
}
