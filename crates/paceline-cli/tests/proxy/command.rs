//! The command keeps what it would have had without `paceline run`.

use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use crate::rig::expect_text;
use crate::support::{Folder, Output};

const PACELINE: &str = env!("CARGO_BIN_EXE_paceline");

#[test]
fn it_keeps_its_arguments_input_output_and_status() {
    let folder = Folder::new();
    let mut command = folder.paceline();
    command.args(["run", "sh", "-c", r#"cat; echo "$1 $2" >&2; exit 42"#, "sh", "--observe", "a b"]);
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(b"\xff input").unwrap();
    let output = child.wait_with_output().unwrap();

    assert_eq!((output.status.code(), &output.stdout[..]), (Some(42), &b"\xff input"[..]));
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(stderr.starts_with("--observe a b\npaceline: warning: no call came through"), "{stderr}");
}

#[test]
fn a_signal_that_ends_it_ends_the_run() {
    for signal in [2, 9, 13, 15] {
        let script = format!("kill -{signal} $$");
        let status = Folder::new().paceline().args(["run", "sh", "-c", &script]).output().unwrap().status;
        assert_eq!(status.signal(), Some(signal));
    }
}

#[test]
fn a_signal_to_the_run_reaches_it() {
    let script = "trap 'exit 33' TERM; kill -TERM $PPID; for _ in $(seq 600); do sleep 0.1; done";
    assert_eq!(Folder::new().run(&["run", "sh", "-c", script]).status, Some(33));
}

#[test]
fn it_keeps_its_limit_on_files_and_the_signals_that_it_was_to_ignore() {
    let script = r#"ulimit -Sn 300; trap '' HUP; exec "$0" run sh -c 'kill -HUP $$; ulimit -Sn'"#;
    let output = Output::of(Folder::new().command("sh").args(["-c", script, PACELINE]));
    assert_eq!((output.status, &*output.stdout), (Some(0), "300\n"));
}

#[test]
fn one_that_cannot_start_ends_as_in_a_shell() {
    let folder = Folder::new();
    folder.write("text", "");
    for (program, status) in [("no-such-program", 127), ("./text", 126)] {
        let output = folder.run(&["run", program]);
        assert_eq!(output.status, Some(status));
        expect_text(&output.stderr, &["cannot run", program]);
    }
}

#[test]
fn no_key_reaches_the_disk_and_no_file_stays() {
    let folder = Folder::new();
    folder.write("tmp/kept", "");
    let script = r#"cat "$PACELINE_RUN"/*"#;
    let output =
        Output::of(folder.paceline().env("TMPDIR", folder.path("tmp")).args(["run", "sh", "-c", script]));
    assert!(output.stdout.contains("BEGIN CERTIFICATE") && !output.stdout.contains("PRIVATE KEY"));
    assert_eq!(folder.path("tmp").read_dir().unwrap().count(), 1);
    assert!(!folder.path("data").exists());
}

#[test]
fn the_users_own_roots_stay_in_both_files() {
    let folder = Folder::new();
    let own = rcgen::generate_simple_self_signed(["own.test".to_owned()]).unwrap().cert.pem();
    folder.write("own.pem", &own);
    for variable in ["REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"] {
        let mut command = folder.paceline();
        command.env(variable, folder.path("own.pem")).args([
            "run",
            "sh",
            "-c",
            &format!(r#"cat "${variable}""#),
        ]);
        assert!(Output::of(&mut command).stdout.contains(&own), "{variable}");
    }
}

#[test]
fn a_mistake_is_found_before_it_starts() {
    let folder = Folder::new();
    let cases: [(&[&str], _); 5] = [
        (&["--priority", "soon"], "urgent"),
        (&["--skip", "https://a.test/"], "no scheme or path"),
        (&["--preset", "opnai"], "did you mean `openai`"),
        (&["--ca-file", "absent.pem"], "cannot read --ca-file"),
        (&["--gateway", "127.0.0.1:1"], "start `paceline serve`"),
    ];
    for (flags, remedy) in cases {
        let output = folder.run(&[&["run"], flags, &["echo", "ran"]].concat());
        assert!(output.status != Some(0) && output.stdout.is_empty(), "{output:?}");
        expect_text(&output.stderr, &[remedy]);
    }
}
