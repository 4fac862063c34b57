//! Headless Chromium, driven through chromedriver. Both are found on PATH.

use std::fs::File;
use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Value, json};

use crate::support::{Call, Folder, until};

pub const ENTER: &str = "\u{e007}";

pub struct Browser {
    driver: Child,
    folder: Folder,
    address: SocketAddr,
    session: String,
}

impl Browser {
    pub async fn open(url: &str) -> Self {
        let folder = Folder::new();
        let driver = Command::new("chromedriver")
            .arg("--port=0")
            .env("TMPDIR", folder.path(""))
            .stdout(File::create(folder.path("driver.log")).unwrap())
            .process_group(0)
            .spawn()
            .expect("chromedriver is needed; scripts/test installs it");
        let mut browser =
            Self { driver, folder, address: ([127, 0, 0, 1], 0).into(), session: "/session".into() };
        let port =
            |log: String| log.split_once("successfully on port ")?.1.split_once('.')?.0.parse::<u16>().ok();
        until("chromedriver", async || port(browser.folder.read("driver.log")).is_some()).await;
        browser.address.set_port(port(browser.folder.read("driver.log")).unwrap());

        let mut args = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--disable-dev-shm-usage",
            "--no-first-run",
            "--no-proxy-server",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--window-size=1280,900",
        ];
        // Chromium's sandbox refuses to run as root.
        args.extend((browser.folder.path("").metadata().unwrap().uid() == 0).then_some("--no-sandbox"));
        let wanted =
            json!({ "goog:chromeOptions": { "args": args }, "goog:loggingPrefs": { "browser": "ALL" } });
        let session = browser.command("", json!({ "capabilities": { "alwaysMatch": wanted } })).await;
        browser.session = format!("/session/{}", session["sessionId"].as_str().unwrap());
        browser.command("/url", json!({ "url": url })).await;
        browser
    }

    pub async fn command(&self, path: &str, body: Value) -> Value {
        let answer = Call::new(self.address, "POST", &format!("{}{path}", self.session)).json(&body).await;
        assert_eq!(answer.status, 200, "{path}: {}", answer.text());
        answer.json()["value"].take()
    }

    pub async fn evaluate(&self, expression: &str) -> Value {
        self.command("/execute/sync", json!({ "script": format!("return {expression}"), "args": [] })).await
    }

    /// Waits until the visible text of the first element that matches holds `text`.
    pub async fn sees(&self, selector: &str, text: &str) {
        let holds =
            format!("document.querySelector({})?.innerText.includes({})", json!(selector), json!(text));
        until(&format!("`{text}` in {selector}"), async || self.evaluate(&holds).await == true).await;
    }

    /// Focuses an element and presses a key, as someone without a mouse does.
    pub async fn press(&self, selector: &str, key: &str) {
        self.sees(selector, "").await;
        let found = self.command("/element", json!({ "using": "css selector", "value": selector })).await;
        let element = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.command(&format!("/element/{element}/value"), json!({ "text": key })).await;
    }

    /// Script errors, failed loads and breaches of the Content-Security-Policy.
    pub async fn complaints(&self) -> Value {
        self.command("/se/log", json!({ "type": "browser" })).await
    }
}

impl Drop for Browser {
    /// Chromium is in the driver's process group, and would outlive it.
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.driver), Signal::KILL);
        let _ = self.driver.wait();
    }
}
