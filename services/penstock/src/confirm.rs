//! The question before anything that destroys data.

use std::io::{IsTerminal, stdin};

use anyhow::{Result, ensure};
use clap::Args;

#[derive(Args)]
pub(crate) struct Confirmation {
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
}

impl Confirmation {
    /// `action` completes "This will ...".
    pub fn ask(&self, action: &str) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        ensure!(stdin().is_terminal(), "this would {action}; add --yes to go ahead");
        eprint!("This will {action}. Go ahead? [y/N] ");
        let mut answer = String::new();
        stdin().read_line(&mut answer)?;
        ensure!(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"), "nothing was changed");
        Ok(())
    }
}
