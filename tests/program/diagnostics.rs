//! The trace, the stall warnings, the counters and the console's option.

use serde_json::Value;

use crate::sandbox::Sandbox;

#[test]
fn the_trace_and_the_table_agree_with_the_summary() {
    let sandbox = Sandbox::new();
    let printed = sandbox.succeeds("run sphere.ini --datadir=out --trace=./out/trace.json");
    let summary = sandbox.summary("out");
    let work = summary["work"].as_array().unwrap();
    let launches: u64 = work.iter().map(|work| work["launches"].as_u64().unwrap()).sum();
    let trace: Vec<Value> = serde_json::from_slice(&sandbox.read("out/trace.json")).unwrap();
    assert_eq!(trace.iter().filter(|event| event["cat"] == "kernel").count() as u64, launches);
    for name in ["fmm_leaves", "launch fmm_leaves", "copy in", "copy out", "send_piece", "solve"] {
        assert!(trace.iter().any(|event| event["name"] == name), "{name}");
    }
    assert!(printed.stdout.contains(&format!("\n{launches} launches in")), "{}", printed.stdout);
    assert!(printed.stdout.contains("\n  fmm_leaves"), "{}", printed.stdout);
    assert_eq!(summary["state_hash"], sandbox.run("sphere.ini")["state_hash"]);
}

#[test]
fn a_trace_replaces_only_a_trace() {
    let sandbox = Sandbox::new();
    sandbox.succeeds("run small.ini --datadir=out --trace=trace.json");
    sandbox.succeeds("run small.ini --trace=trace.json");
    sandbox.refuses("run small.ini --datadir=out --trace=trace.json", &["overwrite=on"]);
    sandbox.refuses("run small.ini --trace=small.ini", &["small.ini", "not an earlier trace"]);
    sandbox.refuses("run small.ini --trace=out", &["cannot write a trace to out"]);
    for trace in ["new", "new/summary.json", "./new/plt00000"] {
        sandbox.refuses(
            &format!("run small.ini --datadir=new --trace={trace}"),
            &["results go there"],
        );
    }
    sandbox.refuses("run small.ini --trace=missing/trace.json", &["missing/trace.json"]);
}

#[test]
fn a_stall_is_a_warning_in_its_span() {
    let sandbox = Sandbox::new();
    let slow = "run sphere.ini --max_level=4 --device=cpu --threads=1 --disable_output";
    let printed = sandbox.succeeds(&format!("{slow} --stall_seconds=0.01 --trace=trace.json"));
    let is_a_stall =
        |line: &str| line.contains("WARN solve{step=0}") && line.contains("`fmm_leaves");
    assert!(printed.stderr.lines().any(is_a_stall), "{}", printed.stderr);
    sandbox.refuses("run small.ini --stall_seconds=0", &["stall_seconds"]);
}

#[test]
#[cfg(not(all(tokio_unstable, feature = "console")))]
fn the_console_says_which_build_it_needs() {
    Sandbox::new().refuses("run small.ini --console --trace=trace.json", &["--cfg tokio_unstable"]);
}
