//! The benchmark's rows, tiny and without peers. Each checks its own counts and answers.

use clap::{Args, Command, FromArgMatches};
use penstock_loadtest::Launch;
use penstock_loadtest::bench::Bench;
use serde_json::Value;

use crate::PROGRAM;

#[tokio::test]
async fn rows_that_run_apart_end_up_in_one_file() {
    let folder = tempfile::tempdir().unwrap();
    for rows in ["single", "reads disk"] {
        let line = format!(
            "bench {rows} --peers --rounds 1 --devices 20 --events 2000 --warm-up 0 --duration 200ms \
             --connections 4 --device-reads 2 --fleet-reads 1 --out"
        );
        let words = line.split(' ').chain(folder.path().to_str());
        let flags = Bench::augment_args(Command::new("bench")).try_get_matches_from(words).unwrap();
        Bench::from_arg_matches(&flags).unwrap().run(Some(Launch::new(PROGRAM))).await.unwrap();
    }
    let results = std::fs::read(folder.path().join("results.json")).unwrap();
    let results: Value = serde_json::from_slice(&results).unwrap();
    for (row, figure) in [("single", "events"), ("reads", "csv_ms"), ("disk", "bytes_per_event")] {
        let median = &results["rows"][row]["standings"][0]["figures"][figure]["median"];
        assert!(median.as_f64().unwrap() > 0.0, "{row}");
        assert!(folder.path().join(format!("{row}.svg")).exists());
    }
}
