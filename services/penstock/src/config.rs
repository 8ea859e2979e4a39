//! Makes every server flag a `PENSTOCK_*` variable and a key of the `--config` file too, in that order of rank.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use clap::{Command, Parser};

/// The commands that talk to backends. The rest talk to a server.
const SERVER_COMMANDS: [&str; 2] = ["serve", "environment"];

pub fn parse<T: Parser>() -> Result<T> {
    let mut command = on_server_commands(T::command(), &with_variables);
    if let Some(path) = config_path(&command) {
        let settings = read(&path, &command).with_context(|| format!("cannot use {}", path.display()))?;
        command = on_server_commands(command, &|command| with_defaults(command, &settings));
    }
    Ok(T::from_arg_matches(&command.get_matches())?)
}

fn on_server_commands(root: Command, change: &dyn Fn(Command) -> Command) -> Command {
    root.mut_subcommands(|command| match SERVER_COMMANDS.contains(&command.get_name()) {
        true => change(command).mut_subcommands(change),
        false => command,
    })
}

fn with_variables(command: Command) -> Command {
    command.mut_args(|arg| {
        // A variable left in a shell must not answer the question before a deletion.
        let name = arg.get_long().filter(|&name| name != "yes" && arg.get_env().is_none());
        match name.map(|name| format!("PENSTOCK_{}", name.replace('-', "_").to_uppercase())) {
            Some(variable) => arg.env(variable).hide_env_values(true),
            None => arg.hide_env_values(true),
        }
    })
}

fn config_path(command: &Command) -> Option<PathBuf> {
    let mut matches = &command.clone().ignore_errors(true).try_get_matches().ok()?;
    while let Some((_, inner)) = matches.subcommand() {
        matches = inner;
    }
    matches.try_get_one("config").ok()?.cloned()
}

type FileSettings = Vec<(String, Vec<String>)>;

fn read(path: &Path, root: &Command) -> Result<FileSettings> {
    let text = std::fs::read_to_string(path)?;
    // The library's own message quotes the line, which may hold a password.
    let table: toml::Table = text.parse().map_err(|error: toml::de::Error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        anyhow!("line {}: {}", before.matches('\n').count() + 1, error.message())
    })?;
    let flags: Vec<&str> = root
        .find_subcommand("serve")
        .into_iter()
        .flat_map(Command::get_arguments)
        .filter_map(|arg| arg.get_long())
        .collect();
    let spell = |value: &toml::Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let mut settings = FileSettings::new();
    for (key, value) in table {
        let flag = key.replace('_', "-").to_lowercase();
        if !flags.contains(&flag.as_str()) || flag == "config" || value.is_table() {
            bail!(
                "{key:?} is not a setting; the keys are the flags of `penstock serve --help`, with no sections"
            );
        }
        settings.push((
            flag,
            value.as_array().map_or_else(|| vec![spell(&value)], |values| values.iter().map(spell).collect()),
        ));
    }
    Ok(settings)
}

fn with_defaults(command: Command, settings: &FileSettings) -> Command {
    command.mut_args(|arg| match settings.iter().find(|(flag, _)| arg.get_long() == Some(flag)) {
        Some((_, values)) => arg.default_values(values).hide_default_value(true),
        None => arg,
    })
}
