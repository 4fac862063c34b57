//! The variables and the temporary files that send the command's calls to the run's proxy.

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use paceline_core::config::{HostPattern, is_loopback};
use paceline_gateway::Run;
use serde_json::json;
use tempfile::TempDir;

use super::trust::{ADDING, REPLACING, Trust};
use crate::variables;

const PROXY_VARIABLES: [&str; 4] = ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"];
/// npm and yarn set these for their scripts, and some clients prefer them.
const OUTRANKING: [&str; 2] = ["npm_config_https_proxy", "npm_config_proxy"];
const NO_PROXY_VARIABLES: [&str; 2] = ["NO_PROXY", "no_proxy"];
/// SDKs ask these for a cloud's credentials, and count on failing quickly elsewhere.
const METADATA_HOSTS: [&str; 3] = ["169.254.169.254", "169.254.170.2", "metadata.google.internal"];
/// Names the folder, so that a run inside this one can take this one's shims out.
const FOLDER_VARIABLE: &str = "PACELINE_RUN";
/// Lists what was added to `NO_PROXY`, for the same reason.
const ADDED_VARIABLE: &str = "PACELINE_RUN_NO_PROXY";
/// Where the shims list the hosts with which the command has spoken TLS.
const TLS_HOSTS: &str = "tls-hosts.txt";
const MAX_TLS_HOSTS_BYTES: u64 = 4 << 20;

/// Its files hold no secret, and are removed when it is dropped.
pub struct Environment {
    folder: TempDir,
    pub variables: Vec<(&'static str, OsString)>,
}

/// The user's own entries, under either spelling.
pub fn no_proxy() -> Vec<String> {
    let lists = NO_PROXY_VARIABLES.into_iter().filter_map(|name| std::env::var(name).ok()).join(",");
    let added = std::env::var(ADDED_VARIABLE).unwrap_or_default();
    let is_own = |entry: &&str| !entry.is_empty() && !added.split(',').contains(entry);
    lists.split([',', ' ']).filter(is_own).unique().map(str::to_owned).collect()
}

impl Environment {
    /// `hosts` are those of the providers.
    pub fn write(
        run: &Run,
        trust: &Trust,
        mut no_proxy: Vec<String>,
        hosts: &[HostPattern],
        skip: &[HostPattern],
    ) -> io::Result<Self> {
        let local =
            hosts.iter().filter(|host| is_loopback(host.domain())).map(ToString::to_string).collect_vec();
        let loopback = ["localhost", "127.0.0.1"].into_iter().filter(|_| local.is_empty());
        // To most clients a `*` means every host only if it stands alone.
        let is_needed = |host: &&str| no_proxy.iter().all(|entry| entry != "*" && entry != host);
        let added = loopback.chain(METADATA_HOSTS).filter(is_needed).collect_vec();
        no_proxy.extend(added.iter().map(ToString::to_string));
        let skip = skip.iter().map(ToString::to_string).collect_vec();
        let settings =
            json!({ "port": run.address.port(), "noProxy": no_proxy, "skip": skip, "loopback": local });

        let mut builder = tempfile::Builder::new();
        // The command may change to another user.
        let folder = builder.prefix("paceline-run-").permissions(Permissions::from_mode(0o755)).tempdir()?;
        let write = |name: &str, text: &str| {
            let path = folder.path().join(name);
            fs::write(&path, text).map(|()| path)
        };
        write("run.json", &settings.to_string())?;
        write("authority.pem", &run.certificate)?;
        write("sitecustomize.py", include_str!("shims/sitecustomize.py"))?;
        write("paceline.cjs", include_str!("shims/paceline.cjs"))?;
        let all_roots = write("roots.pem", &(run.certificate.clone() + &trust.all()))?;
        let extra_roots = write("extra-roots.pem", &(run.certificate.clone() + &trust.named()))?;

        let proxy = OsString::from(format!("http://{}", run.address));
        let outranking = OUTRANKING.into_iter().filter(|name| variables::path(name).is_some());
        let mut variables =
            PROXY_VARIABLES.into_iter().chain(outranking).map(|name| (name, proxy.clone())).collect_vec();
        variables.extend(NO_PROXY_VARIABLES.map(|name| (name, no_proxy.join(",").into())));
        variables.extend(REPLACING.map(|name| (name, all_roots.clone().into())));
        variables.extend([
            (ADDING, extra_roots.into()),
            ("PYTHONPATH", python_path(folder.path())?),
            ("NODE_OPTIONS", node_options(folder.path()).into()),
            (FOLDER_VARIABLE, folder.path().into()),
            (ADDED_VARIABLE, added.join(",").into()),
        ]);
        Ok(Self { folder, variables })
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Those with which Python or Node has spoken TLS, by the proxy or past it.
    pub fn tls_hosts(&self) -> Vec<String> {
        let Ok(file) = File::open(self.folder().join(TLS_HOSTS)) else { return Vec::new() };
        BufReader::new(file.take(MAX_TLS_HOSTS_BYTES)).lines().map_while(Result::ok).unique().collect()
    }
}

fn python_path(folder: &Path) -> io::Result<OsString> {
    let (own, outer) = (variables::path("PYTHONPATH"), variables::path(FOLDER_VARIABLE));
    let own = own.iter().flat_map(std::env::split_paths).filter(|path| Some(path) != outer.as_ref());
    std::env::join_paths([PathBuf::from(folder)].into_iter().chain(own)).map_err(io::Error::other)
}

fn node_options(folder: &Path) -> String {
    let preload = |folder: &Path| {
        let shim = folder.join("paceline.cjs").to_string_lossy().replace('\\', r"\\").replace('"', r#"\""#);
        format!("--require \"{shim}\"")
    };
    let mut own = std::env::var("NODE_OPTIONS").unwrap_or_default();
    if let Some(outer) = variables::path(FOLDER_VARIABLE) {
        own = own.replace(&preload(&outer), "");
    }
    // First, so that what the user's own hooks load is covered too.
    format!("{} {own}", preload(folder)).trim_end().to_owned()
}
