//! Headless Chromium, driven through chromedriver. Both are found on PATH.

use std::fs::File;
use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Value, json};

use crate::support::{Call, Folder, TIMEOUT, ms, until};

pub const ENTER: &str = "\u{e007}";
/// Longer than the page ignores the pointer for, after a dialog has opened or closed.
const READING_MS: u64 = 700;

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
        let (shown, mut last) =
            (format!("document.querySelector({})?.innerText", json!(selector)), Value::Null);
        let appears = tokio::time::timeout(TIMEOUT, async {
            while !last.as_str().is_some_and(|it| it.contains(text)) {
                tokio::time::sleep(ms(20)).await;
                last = self.evaluate(&shown).await;
            }
        });
        assert!(appears.await.is_ok(), "no `{text}` in {selector}, which has {last}");
    }

    pub async fn go(&self, address: &str) {
        self.evaluate(&format!("location.hash = {}", json!(address))).await;
    }

    pub async fn be_a_phone(&self) {
        let phone = json!({ "width": 390, "height": 844, "deviceScaleFactor": 1, "mobile": false });
        self.command(
            "/goog/cdp/execute",
            json!({ "cmd": "Emulation.setDeviceMetricsOverride", "params": phone }),
        )
        .await;
    }

    /// Clicks so many times in quick succession, on the spot where the element is at first.
    pub async fn click(&self, selector: &str, times: usize) {
        self.sees(selector, "").await;
        tokio::time::sleep(ms(READING_MS)).await;
        let place = format!(
            "(it => (it.scrollIntoView({{ block: 'center' }}), it.getBoundingClientRect()))(document.querySelector({}))",
            json!(selector)
        );
        let place = self.evaluate(&place).await;
        let middle = |start: &str, size: &str| {
            (place[start].as_f64().unwrap() + place[size].as_f64().unwrap() / 2.0) as u64
        };
        let mut steps = vec![
            json!({ "type": "pointerMove", "x": middle("x", "width"), "y": middle("y", "height"), "duration": 0 }),
        ];
        for _ in 0..times {
            steps.extend(["pointerDown", "pointerUp"].map(|step| json!({ "type": step, "button": 0 })));
            steps.push(json!({ "type": "pause", "duration": 80 }));
        }
        self.command(
            "/actions",
            json!({ "actions": [{ "type": "pointer", "id": "mouse", "actions": steps }] }),
        )
        .await;
    }

    /// Presses the button with this label by keyboard, once it is enabled.
    pub async fn choose(&self, within: &str, label: &str) {
        self.press(&format!("{within} button[data-key={}]:not([aria-disabled])", json!(label)), ENTER).await;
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
