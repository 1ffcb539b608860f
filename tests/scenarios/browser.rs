//! One tab of headless Chromium, driven through the DevTools protocol with real clicks and keys.

use std::fs;
use std::net::TcpStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};

use rustix::process::{Pid, Signal, geteuid, kill_process_group};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio_tungstenite::tungstenite::{self, Message, WebSocket};

use crate::world::{PATIENCE, World, wait_until};

const FLAGS: [&str; 11] = [
    "--headless",
    "--remote-debugging-port=0",
    "--window-size=1280,900",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost",
];

pub struct Browser {
    socket: WebSocket<TcpStream>,
    /// The tab's session; null until there is one.
    session: Value,
    calls: u64,
    /// Uncaught exceptions and breaches of the page's security policy.
    pub faults: Vec<Value>,
    _process: Process,
}

struct Process {
    child: Child,
    profile: TempDir,
}

impl Browser {
    /// `path` starts with a slash.
    pub fn open(world: &World, port: u16, path: &str) -> Self {
        let mut browser = Self::start(world);
        browser.visit(port, path);
        browser
    }

    pub fn start(world: &World) -> Self {
        let program = std::env::var_os("HANKWEAVE_TEST_BROWSER").unwrap_or("chromium".into());
        let profile = TempDir::new().unwrap();
        let log = profile.path().join("stderr");
        let child = (world.command(program).args(FLAGS))
            .arg(format!("--user-data-dir={}", profile.path().display()))
            // Chromium refuses to start as root with its sandbox on.
            .args(geteuid().is_root().then_some("--no-sandbox"))
            .stdout(Stdio::null())
            .stderr(fs::File::create(&log).unwrap())
            .process_group(0)
            .spawn()
            .expect("HANKWEAVE_TEST_BROWSER or `chromium` names a browser");
        let mut process = Process { child, profile };
        let (control, endpoint): (u16, String) = wait_until("the browser to listen", || {
            let ended = process.child.try_wait().unwrap();
            assert!(ended.is_none(), "the browser exited: {}", fs::read_to_string(&log).unwrap());
            let text =
                fs::read_to_string(process.profile.path().join("DevToolsActivePort")).ok()?;
            text.split_once('\n').map(|(port, path)| (port.parse().unwrap(), path.to_owned()))
        });
        let stream = TcpStream::connect(("127.0.0.1", control)).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let url = format!("ws://127.0.0.1:{control}{endpoint}");
        let socket = tungstenite::client(url, stream).unwrap().0;
        let mut browser =
            Self { socket, session: Value::Null, calls: 0, faults: Vec::new(), _process: process };
        let tab = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let attach = json!({"targetId": tab["targetId"], "flatten": true});
        browser.session = browser.call("Target.attachToTarget", attach)["sessionId"].take();
        browser.call("Runtime.enable", json!({}));
        browser.call("Log.enable", json!({}));
        browser
    }

    pub fn resize(&mut self, width: u16, height: u16) {
        let metrics =
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", metrics);
    }

    /// Nothing is wider than the screen, no figure prints over the next, and a finger hits each button.
    #[track_caller]
    pub fn fits_a_phone(&mut self) {
        let faults = format!(
            "[document.documentElement].concat({}).filter(it => it.scrollWidth > it.clientWidth)
               .concat({}.filter(it => it.offsetHeight < 44)).map(it => it.outerHTML.slice(0, 200))",
            visible("td"),
            visible("button, select, a")
        );
        assert_eq!(self.evaluate(&faults), json!([]));
    }

    /// Presses Tab until a match that holds `text` has the focus.
    pub fn tab_to(&mut self, selector: &str, text: &str) {
        self.sees(selector, text);
        let (selector, text) = (json!(selector), json!(text));
        let is_there = format!(
            "document.activeElement.matches({selector}) && document.activeElement.innerText.includes({text})"
        );
        wait_until(&format!("the focus on {text}"), || {
            self.press("Tab");
            (self.evaluate(&is_there) == true).then_some(())
        });
    }

    pub fn visit(&mut self, port: u16, path: &str) {
        self.call("Page.navigate", json!({"url": format!("http://localhost:{port}{path}")}));
    }

    /// The value of a JavaScript expression, once it has settled.
    pub fn evaluate(&mut self, expression: &str) -> Value {
        let asked = json!({"expression": expression, "returnByValue": true, "awaitPromise": true});
        let mut answer = self.call("Runtime.evaluate", asked);
        assert!(answer["exceptionDetails"].is_null(), "{expression}: {answer:#}");
        answer["result"]["value"].take()
    }

    /// The text of each visible match, with its white space collapsed.
    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        let texts = format!(r"{}.map(it => it.innerText.replace(/\s+/g, ' '))", visible(selector));
        serde_json::from_value(self.evaluate(&texts)).unwrap()
    }

    /// Waits until a match holds `text`.
    pub fn sees(&mut self, selector: &str, text: &str) {
        wait_until(&format!("{text:?} in {selector}"), || {
            self.texts(selector).iter().any(|seen| seen.contains(text)).then_some(())
        });
    }

    /// Clicks the first enabled match that holds `text`, once there is one.
    pub fn click(&mut self, selector: &str, text: &str) {
        let at = self.place_of(selector, text);
        self.click_at(&at, 1);
    }

    /// The centre of the first enabled match that holds `text`, once there is one and it is in view.
    pub fn place_of(&mut self, selector: &str, text: &str) -> Value {
        let centre = format!(
            "{}.filter(it => !it.disabled && it.innerText.includes({})).slice(0, 1)
               .map(it => (it.scrollIntoView({{block: 'nearest'}}), it.getBoundingClientRect()))
               .map(box => [box.x + box.width / 2, box.y + box.height / 2])[0]",
            visible(selector),
            json!(text)
        );
        wait_until(&format!("{text:?} in {selector} to be clickable"), || {
            Some(self.evaluate(&centre)).filter(Value::is_array)
        })
    }

    /// `count` is 2 for the second click of a double-click.
    pub fn click_at(&mut self, at: &Value, count: u8) {
        for kind in ["mousePressed", "mouseReleased"] {
            let event = json!({"type": kind, "x": at[0], "y": at[1], "button": "left", "clickCount": count});
            self.call("Input.dispatchMouseEvent", event);
        }
    }

    pub fn write(&mut self, text: &str) {
        self.call("Input.insertText", json!({"text": text}));
    }

    pub fn press(&mut self, key: &str) {
        let (code, text) = match key {
            "Tab" => (9, ""),
            "Enter" => (13, "\r"),
            "Escape" => (27, ""),
            _ => (0, ""),
        };
        for kind in ["keyDown", "keyUp"] {
            let event =
                json!({"type": kind, "key": key, "windowsVirtualKeyCode": code, "text": text});
            self.call("Input.dispatchKeyEvent", event);
        }
    }

    fn call(&mut self, method: &str, params: Value) -> Value {
        self.calls += 1;
        let mut call = json!({"id": self.calls, "method": method, "params": params});
        if !self.session.is_null() {
            call["sessionId"] = self.session.clone();
        }
        self.socket.send(Message::text(call.to_string())).unwrap();
        loop {
            let Message::Text(text) = self.socket.read().unwrap() else { continue };
            let mut message: Value = serde_json::from_str(&text).unwrap();
            if message["id"] == self.calls {
                assert!(message["error"].is_null(), "{method}: {message}");
                return message["result"].take();
            }
            if message["method"] == "Runtime.exceptionThrown"
                || message["params"]["entry"]["source"] == "security"
            {
                self.faults.push(message);
            }
        }
    }
}

fn visible(selector: &str) -> String {
    format!(
        "[...document.querySelectorAll({})].filter(it => it.checkVisibility())",
        json!(selector)
    )
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        let _ = self.child.wait();
    }
}
