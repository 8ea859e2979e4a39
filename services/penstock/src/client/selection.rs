//! The flags that pick events. Each is sent as the parameter of its name, and the server checks it.

use clap::Args;
use serde::Serialize;

#[derive(Args, Serialize)]
pub(crate) struct Series {
    /// Only this device
    #[arg(long, short, value_name = "ID")]
    pub device: Option<String>,
    /// Only this kind of event
    #[arg(long)]
    pub kind: Option<String>,
    /// A filter, such as 'temp > 30 and site = "north"'
    #[arg(long, value_name = "FILTER")]
    pub r#where: Option<String>,
}

#[derive(Args, Serialize)]
pub(crate) struct Fields {
    /// Only these fields, with commas between them
    #[arg(long, value_name = "NAMES")]
    fields: Option<String>,
}

#[derive(Args, Serialize)]
pub(crate) struct Period {
    /// From this time on: 2027-01-31, 2027-01-31T12:00:00Z, or a distance from now such as -1h
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    pub from: Option<String>,
    /// Before this time
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    pub to: Option<String>,
}

#[derive(Args, Serialize)]
pub(crate) struct History {
    #[command(flatten)]
    #[serde(flatten)]
    series: Series,
    #[command(flatten)]
    #[serde(flatten)]
    fields: Fields,
    #[command(flatten)]
    #[serde(flatten)]
    period: Period,
    /// `last` folds the events at one series and time into one [default: as the namespace says]
    #[arg(long, value_name = "WHICH", value_parser = ["all", "last"])]
    same_time: Option<String>,
}

#[derive(Args)]
pub(crate) struct Limit {
    /// Stop after this many
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..1 << 62))]
    pub limit: Option<u64>,
}
