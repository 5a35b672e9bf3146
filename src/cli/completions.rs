//! `completions`.

use anyhow::Result;
use clap::CommandFactory;

use crate::cli::Arguments;
use crate::cli::output;

pub fn run(shell: clap_complete::Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "team-lead", &mut script);
    // Its bash script spells the hyphen in our name in two ways, so that no verb would match.
    output::raw(String::from_utf8_lossy(&script).replace("team__subcmd__lead", "team__lead").as_bytes())
}
