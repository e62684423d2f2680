//! An empty working folder to run the program in.

use std::collections::BTreeMap;
use std::fs;
use std::path::{self, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;
use walkdir::WalkDir;

pub struct Sandbox(TempDir);

pub struct Printed {
    pub stdout: String,
    pub stderr: String,
}

fn binary() -> PathBuf {
    let given = std::env::var_os("TIGERLILY_BIN");
    path::absolute(given.unwrap_or(env!("CARGO_BIN_EXE_tigerlily").into())).unwrap()
}

impl Sandbox {
    /// It holds `sphere.ini`, the example, and `small.ini`, a sphere on 16³ cells.
    pub fn new() -> Self {
        let sandbox = Self(TempDir::new().unwrap());
        sandbox.write("sphere.ini", include_str!("../../examples/sphere.ini"));
        sandbox.write("small.ini", "problem=solid_sphere\nhydro=off\n");
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn summary(&self, folder: &str) -> Value {
        serde_json::from_slice(&self.read(&format!("{folder}/summary.json"))).unwrap()
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(binary());
        command.current_dir(&self.0).args(arguments.split_whitespace());
        command
    }

    /// A command for which writing a file fails after some kilobytes, as on a full disk.
    #[cfg(unix)]
    pub fn command_short_of_space(&self, arguments: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", r#"trap "" XFSZ; ulimit -f 16; exec "$0" "$@""#]).arg(binary());
        command.current_dir(&self.0).args(arguments.split_whitespace());
        command
    }

    #[track_caller]
    pub fn succeeds(&self, arguments: &str) -> Printed {
        let (status, printed) = execute(self.command(arguments));
        assert_eq!(status, Some(0), "{arguments}: {}", printed.stderr);
        printed
    }

    /// Runs `run` with these arguments, and returns the summary.
    #[track_caller]
    pub fn run(&self, arguments: &str) -> Value {
        self.succeeds(&format!("run {arguments} --datadir=latest --overwrite"));
        self.summary("latest")
    }

    #[track_caller]
    pub fn refuses(&self, arguments: &str, phrases: &[&str]) {
        self.fails(self.command(arguments), phrases);
    }

    /// Checks that `command` fails with one error that has all `phrases`, and changes no file.
    #[track_caller]
    pub fn fails(&self, command: Command, phrases: &[&str]) {
        let before = self.contents();
        let arguments = format!("{:?}", command.get_args());
        let (status, Printed { stderr, .. }) = execute(command);
        assert!(matches!(status, Some(1 | 2)), "{arguments} ended with {status:?}: {stderr}");
        assert_eq!(
            stderr.lines().filter(|line| line.starts_with("error: ")).count(),
            1,
            "{stderr}"
        );
        for phrase in phrases {
            assert!(stderr.contains(phrase), "{arguments}: no `{phrase}` in: {stderr}");
        }
        let after = self.contents();
        assert!(before == after, "{arguments} changed files: {:?}", after.keys());
    }

    fn contents(&self) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
        let paths = WalkDir::new(&self.0).into_iter().map(|entry| entry.unwrap().into_path());
        paths.map(|path| (path.clone(), fs::read(path).ok())).collect()
    }
}

fn execute(mut command: Command) -> (Option<i32>, Printed) {
    let output = command.output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    (output.status.code(), Printed { stdout, stderr })
}
