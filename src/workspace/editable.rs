//! Python packages that are installed in editable mode, and so are imported from the user's checkout
//! wherever Python runs. `PYTHONPATH` comes before them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use serde_json::Value;

use super::counterparts::Counterparts;
use super::{Shell, ShellCommand};
use crate::config;
use crate::os::fs::{self, MIB};
use crate::os::sandbox::Confinement;

/// Environments that a check may name although they are not active.
const USUAL_ENVIRONMENTS: [&str; 3] = [".venv", "venv", "env"];
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct EditableInstalls {
    /// The member's folders that have to come first.
    pub python_path: Vec<PathBuf>,
    /// Packages that no path can redirect, each by its `.dist-info` folder.
    pub stuck: Vec<PathBuf>,
}

pub async fn find(
    shell: &Shell,
    confinement: &Confinement,
    checkouts: &Counterparts<'_>,
) -> Result<EditableInstalls> {
    let script = "python3 -c 'import sys; print(*sys.path, sep=chr(10))' 2>/dev/null";
    let command = ShellCommand { script, dir: Path::new("/"), confinement, timeout: PATIENCE };
    let mut printed = Vec::new();
    shell.run(&command, |bytes| printed.extend(bytes.iter().take(MIB.saturating_sub(printed.len())))).await?;
    let mut sites: BTreeSet<PathBuf> = String::from_utf8_lossy(&printed).lines().map(PathBuf::from).collect();

    let projects = [checkouts.users.join(checkouts.prefix), checkouts.users.to_owned()];
    let usual = projects.iter().flat_map(|project| USUAL_ENVIRONMENTS.map(|name| project.join(name)));
    for environment in usual.chain(config::variable("VIRTUAL_ENV").map(PathBuf::from)) {
        sites.extend(fs::entries(&environment.join("lib")).map(|python| python.join("site-packages")));
    }

    let mut installs = EditableInstalls::default();
    for site in sites.iter().filter(|site| site.ends_with("site-packages") || site.ends_with("dist-packages"))
    {
        installs.add_site(site, checkouts);
    }
    Ok(installs)
}

impl EditableInstalls {
    fn add_site(&mut self, site: &Path, checkouts: &Counterparts) {
        let read = |path: &Path| fs::read_text(path, MIB).ok().flatten().unwrap_or_default();
        let mut roots: Vec<PathBuf> = Vec::new();
        for file in fs::entries(site) {
            let name = file.file_name().unwrap_or_default().to_string_lossy();
            if name.ends_with(".pth") {
                roots.extend(
                    read(&file)
                        .lines()
                        .filter(|line| line.starts_with('/'))
                        .map(|line| line.trim_end().into()),
                );
            } else if name.starts_with("__editable__") && name.ends_with("_finder.py") {
                roots.extend(mapped_roots(&read(&file)));
            }
        }
        for root in roots.iter().filter_map(|root| checkouts.of(root)) {
            if !self.python_path.contains(&root) {
                self.python_path.push(root);
            }
        }

        for info in fs::entries(site).filter(|path| path.extension().is_some_and(|end| end == "dist-info")) {
            let origin: Value =
                serde_json::from_str(&read(&info.join("direct_url.json"))).unwrap_or_default();
            let source =
                origin["url"].as_str().and_then(|url| reqwest::Url::parse(url).ok()?.to_file_path().ok());
            let source = source
                .filter(|_| origin["dir_info"]["editable"] == true)
                .and_then(|source| checkouts.of(&source));
            if source.is_some_and(|source| !self.python_path.iter().any(|root| root.starts_with(&source))) {
                self.stuck.push(info);
            }
        }
    }
}

/// setuptools writes `MAPPING = {'name': '/project/name'}`. The folder above serves if the names agree.
fn mapped_roots(finder: &str) -> Vec<PathBuf> {
    let mapping = finder.lines().find(|line| line.starts_with("MAPPING")).unwrap_or_default();
    let quoted: Vec<&str> = mapping.split('\'').skip(1).step_by(2).collect();
    let root = |pair: &[&str]| {
        let (package, path) = (pair[0].replace('.', "/"), pair[1].trim_end_matches(".py"));
        Some(PathBuf::from(path.strip_suffix(&package)?.strip_suffix('/')?))
    };
    quoted.chunks_exact(2).filter_map(root).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mapping_gives_a_root_unless_the_package_is_renamed() {
        let finder =
            "MAPPING: dict[str, str] = {'till': '/my shop/till', 'a.b': '/shop/src/a/b', 'new': '/shop/lib'}";
        assert_eq!(mapped_roots(finder), [Path::new("/my shop"), Path::new("/shop/src")]);
    }
}
