//! A flag for each write parameter.

use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, Error, FromArgMatches};
use penstock_formats::WriteParams;

pub(super) struct WriteFlags(pub WriteParams);

impl Args for WriteFlags {
    fn augment_args(command: Command) -> Command {
        command.args(WriteParams::NAMES.iter().map(|&(name, help)| {
            let flag =
                Arg::new(name).long(name.replace('_', "-")).help(help).help_heading("Reading the file");
            let flag = flag.value_name(name.rsplit('_').next().unwrap_or(name).to_uppercase());
            match name {
                "dry_run" => flag
                    .action(ArgAction::Set)
                    .num_args(0)
                    .default_missing_value("true")
                    .help("Store nothing, and print the events"),
                "device" => flag.short('d').conflicts_with("device_key"),
                "kind" => flag.conflicts_with("kind_key"),
                "tz" => flag.allow_hyphen_values(true),
                _ => flag,
            }
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for WriteFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        let mut flags = Self(WriteParams::default());
        flags.update_from_arg_matches(matches).map(|()| flags)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        for (name, _) in WriteParams::NAMES {
            if let Some(value) = matches.get_one::<String>(name) {
                self.0.set(name, value).map_err(|error| Error::raw(ErrorKind::InvalidValue, error))?;
            }
        }
        Ok(())
    }
}
