fn main() -> std::process::ExitCode {
    team_lead::team_lead()
}
